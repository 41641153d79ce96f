// Enough of CUDA to run the kernels' own source on the host.
//
// Each thread of a block is a fiber that runs until its next barrier. Blocks, and threads between barriers, take their
// turns in a shuffled order, and shared memory starts as rubbish. So a result that needs a missing barrier changes.
// A missing atomic changes nothing, and is for races.cpp to find.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx, blockDim, gridDim;
unsigned long long shared_memory[(228 << 10) / 8];

#ifdef __SANITIZE_THREAD__
extern "C" void race_turn(long block, long thread, long phase, const char* stack, size_t stack_size);
extern "C" void race_forget(const void* start, size_t size), __tsan_read1(const void*);
extern "C" bool race_found();
#else
inline void race_turn(long, long, long, const char*, size_t) {}
inline void race_forget(const void*, size_t) {}
inline void __tsan_read1(const void*) {}
inline bool race_found() { return false; }
#endif

// Like a read, it is only in a race with a plain write.
template <class T> __attribute__((no_sanitize("thread"), noinline)) T swap_atomically(T* address, T (*next)(T, T, T), T a, T b) {
    static_assert(std::is_same_v<T, int> || std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long> ||
                  std::is_same_v<T, double>);
    __tsan_read1(address);
    T old = *address;
    *address = next(old, a, b);
    return old;
}
template <class T> T atomicAdd(T* address, T value) {
    return swap_atomically<T>(address, [](T old, T value, T) { return old + value; }, value, 0);
}
template <class T> T atomicMax(T* address, T value) {
    return swap_atomically<T>(address, [](T old, T value, T) { return old < value ? value : old; }, value, 0);
}
template <class T> T atomicCAS(T* address, T expected, T value) {
    return swap_atomically<T>(address, [](T old, T expected, T value) { return old == expected ? value : old; }, expected, value);
}

template <class To, class From> To same_bits(From value) {
    To out;
    std::memcpy(&out, &value, sizeof out);
    return out;
}
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long value) { return same_bits<double>(value); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }

namespace shim {

// ucontext only starts a fiber, since its switches call the kernel. After that they jump.
struct Fiber {
    std::vector<char> stack = std::vector<char>(32 << 10);
    ucontext_t context;
    jmp_buf place;
    bool started = false, finished = false;
};
static Fiber fibers[1024];
static jmp_buf scheduler;
static void (*body)(void**);
static void** arguments;
static std::mt19937 generator(0);
static long phase;  // which a barrier ends

inline void watch() {
    auto& stack = fibers[threadIdx.x].stack;
    race_turn(blockIdx.y * gridDim.x + blockIdx.x, threadIdx.x, phase, stack.data(), stack.size());
}

inline void pause() {
    race_turn(-1, 0, 0, nullptr, 0);
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
    watch();
}

static void serve() {
    for (watch();;) {
        body(arguments);
        race_turn(-1, 0, 0, nullptr, 0);
        fibers[threadIdx.x].finished = true;
        pause();
    }
}

__attribute__((noinline)) static void resume(unsigned thread) {
    Fiber& fiber = fibers[threadIdx.x = thread];
    if (_setjmp(scheduler)) return;
    if (std::exchange(fiber.started, true)) _longjmp(fiber.place, 1);
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
    makecontext(&fiber.context, serve, 0);
    setcontext(&fiber.context);
}

static std::vector<unsigned> shuffled(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), generator);
    return order;
}

// Null, or what went wrong.
static const char* launch(void (*call)(void**), void** given, Index grid, unsigned threads, size_t shared_bytes) {
    body = call, arguments = given, gridDim = grid, blockDim = {threads, 1};
    char* shared = (char*)shared_memory;
    race_forget(nullptr, ~size_t(0));
    for (unsigned block : shuffled(grid.x * grid.y)) {
        blockIdx = {block % grid.x, block / grid.x};
        std::memset(shared, 0x5A, shared_bytes + 1024);
        race_forget(shared, shared_bytes);
        for (unsigned finished = 0; finished < threads; phase++) {
            for (unsigned thread : shuffled(threads)) {
                resume(thread);
                finished += std::exchange(fibers[thread].finished, false);
            }
            if (finished && finished < threads) return "not all threads of a block reached a barrier";
        }
        if (std::count(shared + shared_bytes, shared + shared_bytes + 1024, 0x5A) < 1024)
            return "a block wrote beyond its shared memory";
    }
    return race_found() ? "a thread writes what another uses, with no atomic or barrier between them" : nullptr;
}

// A type as NumPy names it, with a star for a pointer.
template <class T> std::string name_of() {
    using Value = std::remove_cv_t<std::remove_pointer_t<T>>;
    const char* kind = std::is_same_v<Value, bool> ? "b" : std::is_floating_point_v<Value> ? "f" : std::is_signed_v<Value> ? "i" : "u";
    return kind + std::to_string(sizeof(Value)) + (std::is_pointer_v<T> ? "* " : " ");
}

template <> inline std::string name_of<const void*>() { return "f4*|f8* "; }  // labels, of either width

template <class... Types> const char* signature(void (*)(Types...)) {
    static std::string names = (name_of<Types>() + ...);
    return names.c_str();
}

template <class... Types, size_t... At> void unpack(void (*kernel)(Types...), void** given, std::index_sequence<At...>) {
    kernel(*(Types*)given[At]...);
}

template <class... Types> void call(void (*kernel)(Types...), void** given) {
    unpack(kernel, given, std::index_sequence_for<Types...>());
}

}  // namespace shim

inline void __syncthreads() { shim::pause(); }

#define EXPORT(kernel)                                                                                              \
    extern "C" const char* signature_##kernel() { return shim::signature(kernel); }                                 \
    extern "C" const char* launch_##kernel(void** given, unsigned x, unsigned y, unsigned threads, size_t shared) { \
        return shim::launch([](void** own) { shim::call(kernel, own); }, given, {x, y}, threads, shared);           \
    }
