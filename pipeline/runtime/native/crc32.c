/* zlib's CRC-32, as fast as memory can be read where the CPU has instructions for it. */
#include "files.h"

static uint32_t table[256];
static bool is_fast;
static bool has_instructions(void);

__attribute__((constructor)) static void fill_table(void) {
    is_fast = has_instructions();
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320 : 0);
    }
}

static uint32_t by_bytes(uint32_t state, const unsigned char *data, size_t size) {
    for (size_t i = 0; i < size; i++) state = state >> 8 ^ table[(state ^ data[i]) & 0xFF];
    return state;
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <wmmintrin.h>

static bool has_instructions(void) {
    unsigned unused, flags;
    return __get_cpuid(1, &unused, &unused, &flags, &unused) && flags & bit_PCLMUL;
}

/* Folds the first 64 bytes onto the next 64, again and again. The two factors are the powers of x, modulo the CRC's
   polynomial, that move each half of a vector 512 bits on. */
__attribute__((target("pclmul"))) static uint32_t by_blocks(uint32_t state, const unsigned char *data, size_t size) {
    __m128i sums[4], next, factors = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);
    memcpy(sums, data, 64);
    sums[0] ^= _mm_cvtsi32_si128(state);
    for (size_t done = 64; done < size; done += 64) {
        __builtin_prefetch(data + MIN(done + 2048, size));
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            memcpy(&next, data + done + 16 * i, 16);
            sums[i] =
                _mm_clmulepi64_si128(sums[i], factors, 0x00) ^ _mm_clmulepi64_si128(sums[i], factors, 0x11) ^ next;
        }
    }
    unsigned char rest[64];
    return by_bytes(0, memcpy(rest, sums, 64), 64);
}
#else
#include <sys/auxv.h>

static bool has_instructions(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32; }

static uint32_t by_blocks(uint32_t state, const unsigned char *data, size_t size) {
    for (uint64_t done = 0, word; done < size; done += 8) {
        memcpy(&word, data + done, 8);
        __asm__(".arch_extension crc\n crc32x %w0, %w0, %x1" : "+r"(state) : "r"(word));
    }
    return state;
}
#endif

uint32_t sw_crc32(uint32_t crc, const void *data, size_t size) {
    size_t blocks = is_fast ? size / 64 * 64 : 0;
    uint32_t state = blocks ? by_blocks(~crc, data, blocks) : ~crc;
    return ~by_bytes(state, (const unsigned char *)data + blocks, size - blocks);
}
