// The PTX instructions that kernels use, for the host. `cuda.py` turns each `asm` into a call of the function with
// its opcode's name, with the operands in the order of the instruction's text. Layouts follow the formulas in the
// PTX ISA's "Matrix Fragments for mma.m16n8k8", "... mma.m16n8k16 with floating point type" and "ldmatrix".

struct Lane {
  unsigned a[4], b[2];
  float c[4];
  const char* row;
};
static Lane lanes[1024];

static unsigned __cvta_generic_to_shared(const void* address) { return (const char*)address - shared_memory; }

static float half_value(unsigned bits) { _Float16 value; memcpy(&value, &bits, 2); return value; }
static void cvt_f32_f16(float& value, unsigned short bits) { value = half_value(bits); }
static void cvt_rn_f16_f32(unsigned short& bits, float value) { _Float16 half = value; memcpy(&bits, &half, 2); }
static void cvt_rn_f16x2_f32(unsigned& bits, float high, float low) { _Float16 pair[] = {_Float16(low), _Float16(high)}; memcpy(&bits, pair, 4); }
static void ex2_approx_ftz_f32(float& result, float value) { result = exp2f(value); }
static void cvt_rna_tf32_f32(unsigned& bits, float value) { bits = (__float_as_uint(value) + 0x1000 * isfinite(value)) & ~0x1fffu; }

// Waits for the rest of the warp, which `instruction` then serves at once.
static Lane together(void (*instruction)(unsigned), Lane given) {
  lanes[threadIdx.x] = given;
  wait_for(instruction);
  return lanes[threadIdx.x];
}

static float __shfl_xor_sync(unsigned, float value, int mask) {
  auto trade = [](unsigned first) {
    for (unsigned lane = 0; lane < 32; lane++) lanes[first + lane].c[1] = lanes[first + (lane ^ lanes[first].a[0])].c[0];
  };
  return together(trade, {{unsigned(mask)}, {}, {value}}).c[1];
}

// Lanes 8 m to 8 m + 7 give the rows of matrix m. Four neighbouring lanes get a row of it or, transposed, a column.
template <bool transposed> void ldmatrix(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) {
  auto load = [](unsigned first) {
    Lane* warp = lanes + first;
    for (int lane = 0; lane < 32; lane++)
      for (int matrix = 0; matrix < 4; matrix++)
        for (int i = 0; i < 2; i++) {
          int row = lane / 4, column = lane % 4 * 2 + i;
          if (transposed) std::swap(row, column);
          memcpy((char*)&warp[lane].a[matrix] + 2 * i, warp[8 * matrix + row].row + 2 * column, 2);
        }
  };
  Lane got = together(load, {{}, {}, {}, (const char*)checked<float4>(shared_memory + int(address))});
  a = got.a[0], b = got.a[1], c = got.a[2], d = got.a[3];
}
#define ldmatrix_sync_aligned_m8n8_x4_shared_b16 ldmatrix<false>
#define ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16 ldmatrix<true>

template <int depth, bool tf32> void mma(unsigned first) {
  float a[16][depth], b[depth][8];
  auto element = [](const unsigned* registers, int i) {
    return tf32 ? __uint_as_float(registers[i] & ~0x1fffu) : half_value(registers[i / 2] >> i % 2 * 16);
  };
  for (int lane = 0; lane < 32; lane++) {
    int group = lane >> 2, member = lane % 4;
    for (int i = 0; i < depth / 2; i++) {
      int row = tf32 ? (i == 0 || i == 2 ? group : group + 8) : (i < 2 || (4 <= i && i < 6) ? group : group + 8);
      int column = tf32 ? (i < 2 ? member : member + 4) : member * 2 + (i & 1) + (i >= 4 ? 8 : 0);
      a[row][column] = element(lanes[first + lane].a, i);
    }
    for (int i = 0; i < depth / 4; i++)
      b[tf32 ? member + 4 * i : member * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(lanes[first + lane].b, i);
  }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++)
      for (int k = 0; k < depth; k++)
        lanes[first + lane].c[i] += a[(lane >> 2) + (i >= 2 ? 8 : 0)][k] * b[k][lane % 4 * 2 + (i & 1)];
}

#define MMA(name, instruction, operands, ...)                                                             \
  static void mma_sync_aligned_##name(float& d0, float& d1, float& d2, float& d3, __VA_ARGS__, float c0, \
                                      float c1, float c2, float c3) {                                     \
    Lane got = together(instruction, {operands, {c0, c1, c2, c3}});                                       \
    d0 = got.c[0], d1 = got.c[1], d2 = got.c[2], d3 = got.c[3];                                           \
  }
#define SIX {a0, a1, a2, a3}, {b0, b1}
#define THREE {a0, a1}, {b0}
using U = unsigned;
MMA(m16n8k8_row_col_f32_tf32_tf32_f32, (mma<8, true>), SIX, U a0, U a1, U a2, U a3, U b0, U b1)
MMA(m16n8k16_row_col_f32_f16_f16_f32, (mma<16, false>), SIX, U a0, U a1, U a2, U a3, U b0, U b1)
MMA(m16n8k8_row_col_f32_f16_f16_f32, (mma<8, false>), THREE, U a0, U a1, U b0)

// The copies that a thread has started, in groups. They are done as late as the thread's waits allow.
struct Pending {
  std::vector<std::function<void()>> open;
  std::deque<decltype(open)> groups;
  void commit() { groups.push_back(std::exchange(open, {})); }
  void wait(size_t left) {
    for (; groups.size() > left; groups.pop_front())
      for (auto& work : groups.front()) work();
  }
};
static Pending copies[1024];

// The target is spoilt at once, which shows if another thread still reads it.
static void cp_async_cg_shared_global(unsigned address, const void* source, unsigned bytes) {
  void* target = memset(checked<float4>(shared_memory + address), 0xff, 16);
  copies[threadIdx.x].open.push_back([=] { bytes ? memcpy(target, checked<float4>(source), 16) : memset(target, 0, 16); });
}
static void cp_async_commit_group() { copies[threadIdx.x].commit(); }
static void cp_async_wait_group(int left) { copies[threadIdx.x].wait(left); }
