// Finds races in kernels that were compiled with -fsanitize=thread, which makes them report every access to these hooks.
//
// Two threads race if one plainly writes an address that the other uses in the same phase of a block, or in another block.

#include <cstddef>
#include <map>
#include <utility>

namespace {

struct Turn {
    long block = -1, thread = 0, phase = 0;
};
struct Uses {
    Turn write, read;
};
Turn now;
const char *stack_start, *stack_stop;
std::map<const void*, Uses> uses;
bool found;

bool races(const Turn& earlier) {
    return earlier.block >= 0 && (earlier.block != now.block || (earlier.phase == now.phase && earlier.thread != now.thread));
}

void note(const void* address, bool writes) {
    if (now.block < 0 || (address >= stack_start && address < stack_stop)) return;
    Uses& own = uses[address];
    found |= races(own.write) || (writes && races(own.read));
    if (writes) own.write = now;
    else if (!races(own.read)) own.read = now;  // another thread's read is kept, for this one's write to meet
}

}  // namespace

extern "C" {

void race_turn(long block, long thread, long phase, const char* stack, size_t size) {
    now = {block, thread, phase}, stack_start = stack, stack_stop = stack + size;
}
void race_forget(const char* start, size_t size) {
    uses.erase(uses.lower_bound(start), uses.lower_bound((const void*)((size_t)start + size)));
}
bool race_found() { return std::exchange(found, false); }

#define HOOKS(size)                                                      \
    void __tsan_read##size(const void* address) { note(address, false); } \
    void __tsan_write##size(const void* address) { note(address, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) HOOKS(_range)
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_update(void*, void*) {}
}
