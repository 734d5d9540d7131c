// Runs scan.cu on the host. A warp is 32 coroutines that meet at each mma and each __syncwarp.
// Define FORM and __CUDA_ARCH__, and put the folder of scan.cu on the include path.

#include <ucontext.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

static struct { unsigned x, y; } threadIdx, blockIdx, gridDim;
static ucontext_t scheduler, lanes[32];
static bool waits[32];

static void __syncwarp() {
  waits[threadIdx.x % 32] = true;
  swapcontext(&lanes[threadIdx.x % 32], &scheduler);
}

static int atomicAdd(int* counter, int amount) { return (*counter += amount) - amount; }
static int __ffsll(long long bits) { return __builtin_ffsll(bits); }

// A GPU's approximate functions. These err upwards, towards dropping a row, by all that the bounds
// in docs/internals/gpu.md allow them.
static float raised(float value, float share) {
  return std::isinf(value) ? value : value + std::fabs(value) * share;
}
constexpr float ALLOWED = 0x1p-19f;
static float __fdividef(float a, float b) {  // NVIDIA bounds its error only for these divisors.
  return 0x1p-126f <= b && b <= 0x1p126f ? raised(a / b, ALLOWED) : NAN;
}
#define __log2f(x) (raised(std::log2(x), ALLOWED) + ALLOWED)
#define exp2f(x) raised(std::exp2(x), ALLOWED)

// A CuTe layout, flattened to (size, stride) pairs. It takes lane + 32 * value to a place in a
// matrix that is stored by column. A is M x K, B is N x K and C is M x N.
typedef std::initializer_list<std::pair<int, int>> Layout;

static int place(Layout layout, int index) {
  int offset = 0;
  for (auto [size, stride] : layout) offset += index % size * stride, index /= size;
  return offset;
}

// A register holds four consecutive values, the first in its lowest byte.
template <int M, int K>
static void mma(Layout of_a, Layout of_b, Layout of_c, std::initializer_list<int> a,
                std::initializer_list<int> b, std::initializer_list<int*> c) {
  static int8_t A[2][M * K], B[2][8 * K];  // Two of each, since a lane may be one mma ahead.
  static bool turns[32];
  const int lane = threadIdx.x % 32, turn = turns[lane] ^= 1;
  auto byte = [](auto registers, int v) { return registers.begin()[v / 4] >> v % 4 * 8; };
  for (int v = 0; v < M * K / 32; v++) A[turn][place(of_a, lane + 32 * v)] = byte(a, v);
  for (int v = 0; v < 8 * K / 32; v++) B[turn][place(of_b, lane + 32 * v)] = byte(b, v);
  __syncwarp();
  for (int v = 0; v < M * 8 / 32; v++) {
    const int at = place(of_c, lane + 32 * v), m = at % M, n = at / M;
    for (int k = 0; k < K; k++) *c.begin()[v] += A[turn][m + M * k] * B[turn][n + 8 * k];
  }
}

// The layouts of SM75_8x8x16_S32S8S8S32_TN, in CUTLASS's cute/atom/mma_traits_sm75.hpp.
static void mma_m8n8k16(int& c0, int& c1, int a0, int b0) {
  mma<8, 16>({{4, 32}, {8, 1}, {4, 8}}, {{4, 32}, {8, 1}, {4, 8}}, {{4, 16}, {8, 1}, {2, 8}},
             {a0}, {b0}, {&c0, &c1});
}

// The layouts of SM80_16x8x32_S32S8S8S32_TN, in cute/atom/mma_traits_sm80.hpp.
static void mma_m16n8k32(int& c0, int& c1, int& c2, int& c3, int a0, int a1, int a2, int a3,
                         int b0, int b1) {
  mma<16, 32>({{4, 64}, {8, 1}, {4, 16}, {2, 8}, {2, 256}}, {{4, 32}, {8, 1}, {4, 8}, {2, 128}},
              {{4, 32}, {8, 1}, {2, 16}, {2, 8}}, {a0, a1, a2, a3}, {b0, b1}, {&c0, &c1, &c2, &c3});
}

#include "scan.cu"

static void** arguments;

template <class... Parameters>
static void call(void (*kernel)(Parameters...)) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
  }(std::index_sequence_for<Parameters...>());
}

static void run_lane() {
#ifdef __SSE__
  // Subnormal numbers are read and written as 0, as CuPy compiles the scan. A coroutine has this
  // register to itself.
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  call(scan);
}

// Returns whether the lanes kept together: none may leave while another waits for it.
static bool run_warp(int warp) {
  static char stacks[32][1 << 16];
  for (int lane = 0; lane < 32; lane++) {
    getcontext(&lanes[lane]);
    lanes[lane].uc_stack.ss_sp = stacks[lane];
    lanes[lane].uc_stack.ss_size = sizeof stacks[lane];
    lanes[lane].uc_link = &scheduler;
    makecontext(&lanes[lane], run_lane, 0);
  }
  do {
    for (int lane = 0; lane < 32; lane++) {
      threadIdx.x = 32 * warp + lane, waits[lane] = false;
      swapcontext(&scheduler, &lanes[lane]);
      if (waits[lane] != waits[0]) return false;
    }
  } while (waits[0]);
  return true;
}

// As cuLaunchKernel does, this takes a pointer to each argument.
extern "C" bool launch(unsigned across, unsigned down, int n_threads, void** pointers) {
  arguments = pointers, gridDim = {across, down};
  for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++) {
    for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++) {
      for (int warp = 0; warp < n_threads / 32; warp++) {
        if (!run_warp(warp)) return false;
      }
    }
  }
  return true;
}
