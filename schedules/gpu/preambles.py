"""What every kernel's text needs before it, in each language.

No header is included, so NVRTC compiles it without a toolkit. A float16 lies in memory as a `ushort`, and is
a float in registers. The tensor cores' fragments are `float4`s that only carry bits.
"""

from slicewright.schedules.gpu.spec import Language

_COMMON = """\
#define pick(condition, a, b) ((condition) ? (a) : (b))
#define quotient(a, b) ((int)((unsigned)(a) / (unsigned)(b)))
"""

_CUDA = """\
#define int8_t signed char
#define int16_t short
#define int64_t long long
#define uint8_t unsigned char
#define uint64_t unsigned long long
#define uchar unsigned char
#define ushort unsigned short
#define uint unsigned int
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_NAN_F __int_as_float(0x7fffffff)
#define CUDART_INF ((double)CUDART_INF_F)
#define CUDART_NAN ((double)CUDART_NAN_F)
#define load_quad(target, buffer, offset) (target = *(const float4*)((buffer) + (offset)))
#define store_quad(buffer, offset, value) (*(float4*)((buffer) + (offset)) = (value))
#define multiply_add fmaf
#define HELPER static __device__ __forceinline__
extern __shared__ __align__(16) char shared_memory[];
template <class T> HELPER T* shared_at(T, int offset) { return (T*)(shared_memory + offset); }
"""

_CUDA_COPIES = """\
#if __CUDA_ARCH__ && __CUDA_ARCH__ < 800
template <class T> HELPER void start_copy(T* tile, int place, const T* buffer, int offset, bool valid) {
  store_quad(tile, place, valid ? *(const float4*)(buffer + offset) : make_float4(0, 0, 0, 0));
}
#define group_copies()
#define await_copies(groups_left)
#else
template <class T> HELPER void start_copy(T* tile, int place, const T* buffer, int offset, bool valid) {
  uint target = __cvta_generic_to_shared(tile + place);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(target), "l"(buffer + offset), "r"(valid ? 16 : 0) : "memory");
}
HELPER void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define await_copies(groups_left) asm volatile("cp.async.wait_group %0;" :: "n"(groups_left) : "memory");
#endif
"""

_CUDA_FLOAT16 = """\
HELPER float from_half(ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
HELPER uint to_half(float value) {
  ushort bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
HELPER float4 from_halves(uint2 bits) {
  return make_float4(from_half(bits.x), from_half(bits.x >> 16), from_half(bits.y), from_half(bits.y >> 16));
}
HELPER uint to_pair(float low, float high) {
#if __CUDA_ARCH__ && __CUDA_ARCH__ < 800
  return to_half(low) | to_half(high) << 16;
#else
  uint bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#endif
}
HELPER uint2 to_halves(float4 a) { return make_uint2(to_pair(a.x, a.y), to_pair(a.z, a.w)); }
#define round_to_half(value) from_half(to_half(value))
#define load_half(buffer, offset) from_half((buffer)[offset])
#define store_half(buffer, offset, value) ((buffer)[offset] = to_half(value))
#define load_halves(target, buffer, offset) (target = from_halves(*(const uint2*)((buffer) + (offset))))
#define store_halves(buffer, offset, value) (*(uint2*)((buffer) + (offset)) = to_halves(value))
"""

_CUDA_WARPS = """\
#define bits_of __float_as_uint
#define from_lane(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define store_pair(tile, offset, a, b) (*(uint2*)((tile) + (offset)) = make_uint2(bits_of(a), bits_of(b)))
#define paired(low, high) __uint_as_float(to_pair(low, high))
HELPER float quick_exp(float value) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * 1.44269504f));
  return value;
}
HELPER float round_to_tf32(float value) {
  uint bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}
HELPER float4 fragment(uint a, uint b, uint c, uint d) {
  return make_float4(__uint_as_float(a), __uint_as_float(b), __uint_as_float(c), __uint_as_float(d));
}
template <class T> HELPER void load_matrices(float4& target, const T* tile, int offset) {
  uint a, b, c, d, row = __cvta_generic_to_shared(tile + offset);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
  target = fragment(a, b, c, d);
}
HELPER void load_transposed(float4& target, const ushort* tile, int offset) {
  uint a, b, c, d, row = __cvta_generic_to_shared(tile + offset);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(row) : "memory");
  target = fragment(a, b, c, d);
}
HELPER void mma_tf32(float4& c, float4 a, float b0, float b1) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
               : "r"(bits_of(a.x)), "r"(bits_of(a.y)), "r"(bits_of(a.z)), "r"(bits_of(a.w)),
                 "r"(bits_of(b0)), "r"(bits_of(b1)));
}
HELPER void mma_float16(float4& c, float4 a, float b0, float b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
               : "r"(bits_of(a.x)), "r"(bits_of(a.y)), "r"(bits_of(a.z)), "r"(bits_of(a.w)),
                 "r"(bits_of(b0)), "r"(bits_of(b1)));
}
HELPER void mma_depth_8(float4& c, float a0, float a1, float b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
               : "r"(bits_of(a0)), "r"(bits_of(a1)), "r"(bits_of(b)));
}
HELPER void mma_float16_twice(float4& c, float4 a, float b0, float b1) {
  mma_depth_8(c, a.x, a.y, b0);
  mma_depth_8(c, a.z, a.w, b1);
}
"""

# Loading and storing float16 needs no extension; only computing in it does.
_OPENCL = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define nearbyint rint
#define quad(a, b, c, d) ((float4)((a), (b), (c), (d)))
#define load_quad(target, buffer, offset) (target = vload4(0, (buffer) + (offset)))
#define store_quad(buffer, offset, value) vstore4((value), 0, (buffer) + (offset))
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define load_half(buffer, offset) vload_half((offset), (const __global half*)(buffer))
#define store_half(buffer, offset, value) vstore_half((float)(value), (offset), (__global half*)(buffer))
#define load_halves(target, buffer, offset) (target = vload_half4(0, (__global half*)(buffer) + (offset)))
#define store_halves(buffer, offset, value) vstore_half4((value), 0, (__global half*)(buffer) + (offset))
float round_to_half(float value) {
  ushort bits;
  vstore_half(value, 0, (__private half*)&bits);
  return vload_half(0, (const __private half*)&bits);
}
"""

PREAMBLES: dict[Language, str] = {
    "cuda": _COMMON + _CUDA + _CUDA_COPIES + _CUDA_FLOAT16 + _CUDA_WARPS,
    "opencl": _COMMON + _OPENCL,
}
