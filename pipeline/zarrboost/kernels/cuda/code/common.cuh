// What all kernels share. Their integer arguments are i64 and their real ones double, which is what `launch` passes.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define KERNEL extern "C" __global__ void __launch_bounds__(512, 2)
#define HELPER __device__ __forceinline__
#define FOR_ROWS(row, n_rows) \
    for (i64 row = blockIdx.x * (i64)blockDim.x + threadIdx.x; row < (n_rows); row += gridDim.x * (i64)blockDim.x)
#define FOR_BLOCK(index, count) for (int index = threadIdx.x; index < (count); index += blockDim.x)

extern __shared__ u64 shared_memory[];

// CuPy compiles with -ftz=true, under which the smallest floats would count as zero. So no kernel computes with a
// float, and these two convert by instructions that the option does not reach.
HELPER double widen(float value) {
#ifdef __CUDA_ARCH__
    double out;
    asm("cvt.f64.f32 %0, %1;" : "=d"(out) : "f"(value));
    return out;
#else
    return value;
#endif
}

HELPER float narrow(double value) {
#ifdef __CUDA_ARCH__
    float out;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(out) : "d"(value));
    return out;
#else
    return (float)value;
#endif
}

template <class T> HELPER T least(T a, T b) { return b < a ? b : a; }
template <class T> HELPER T most(T a, T b) { return b > a ? b : a; }

HELPER void add_to(i64* total, i64 value) {
    if (value) atomicAdd((u64*)total, (u64)value);
}

HELPER u64 mix(u64 bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return bits ^ (bits >> 31);
}

HELPER u64 draw(i64 stream, i64 position) { return mix((u64)stream + (u64)position * 0x9E3779B97F4A7C15ull); }
