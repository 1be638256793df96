/* Converts between float32 and float16, for tensors that a device holds in the smaller type. */
#include "device.h"

typedef union {
    float value;
    uint32_t bits;
} Float;

void sw_narrow(uint16_t *halves, const float *floats, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (Float){floats[i]}.bits, size = bits & 0x7fffffff;
        /* Adding 0.5 leaves a small number's float16 bits, rounded, in the sum's lowest. */
        uint32_t subnormal = (Float){(Float){.bits = size}.value + 0.5f}.bits - 0x3f000000;
        uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13; /* ties go to even */
        uint32_t half = size > 0x7f800000 ? 0x7e00 : size < 0x38800000 ? subnormal : MIN(normal, 0x7c00u);
        halves[i] = half | (bits >> 16 & 0x8000);
    }
}

void sw_widen(float *floats, const uint16_t *halves, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t size = halves[i] & 0x7fff, subnormal = (Float){(int32_t)size * 0x1p-24f}.bits;
        uint32_t bits = size < 0x400 ? subnormal : (size << 13) + (size < 0x7c00 ? 0x38000000 : 0x70000000);
        floats[i] = (Float){.bits = bits | (uint32_t)(halves[i] & 0x8000) << 16}.value;
    }
}
