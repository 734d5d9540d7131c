// The fused scan: it totals every pair of a query and a row in registers, tests each total there,
// and appends the rows that pass to their queries' lists. No table of totals is ever stored.
//
// The macro FORM names the struct below that says what a total is. filters.py launches the kernel,
// codes.py writes what it reads, and docs/internals/gpu.md proves that it drops no neighbour.
//
// A warp takes 64 queries against 32 rows. Its lane 4 g + t holds totals[m][n] for the queries
// g + 8 m and the rows 8 (n / 2) + 2 t + n % 2, which is where mma.sync leaves them.
//
// Codes are stored as [group of 8 points][chunk along the columns][point][word], so that a warp's
// loads are consecutive. Queries are padded to whole warps with a NaN threshold, and rows with a
// NaN base, so neither passes and no loop has a ragged edge.
//
// The tests build this text for the host too, where they supply the two mma functions.

typedef long long int64;
typedef unsigned long long uint64;

#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

constexpr int GROUP = 8, WARP_QUERIES = 64, WARP_ROWS = 32, BLOCK_WARPS = 4;

struct alignas(16) RowTerms { float base, scale, error, norm; };
struct alignas(16) QueryTerms { float weight, slope, threshold, unused; };

// A form has the `Words` that a lane loads at once, of which a group's chunk holds CHUNK_LOADS; a
// pair's `Total`; `accumulate`, which adds to the totals; and `finish`, which gives what is tested.
// It asks for as many RESIDENT_BLOCKS on a multiprocessor as leave its totals room in registers.

// The lane's position in its warp, and what a form may need to know of the points.
struct Lane {
  int g, t;
  int n_chunks;
  int n_groups;  // The warp's groups of queries, without those that are only padding.
  float width, power;
};

// ---- Dot products of int8 codes, on tensor cores -----------------------------------------------

// Fragments are laid out as CUTLASS has them in cute/atom/mma_traits_sm75.hpp and _sm80.hpp. Lane
// 4 g + t gives four columns of point g in each word, and gets that query's sums with rows 2 t and
// 2 t + 1. In the larger shape a1, a3, c2 and c3 are those of query g + 8.
#ifdef __CUDACC__
INLINE void mma_m8n8k16(int& c0, int& c1, int a0, int b0) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(c0), "+r"(c1)
               : "r"(a0), "r"(b0));
}

INLINE void mma_m16n8k32(int& c0, int& c1, int& c2, int& c3, int a0, int a1, int a2, int a3,
                         int b0, int b1) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(c0), "+r"(c1), "+r"(c2), "+r"(c3)
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#endif

// A chunk is 64 columns, of which a lane loads 16 in a row. The instruction expects the columns in
// another order, but queries and rows are permuted alike, which leaves the sum unchanged.
struct Int8 {
  struct alignas(16) Words { int word[4]; };
  typedef int Total;
  static constexpr int CHUNK_LOADS = 32, RESIDENT_BLOCKS = 3;

  // Adds words w and w + 1 of two groups of queries against one group of rows.
  static INLINE void multiply(int* low, int* high, Words q_low, Words q_high, Words x, int w) {
#if __CUDA_ARCH__ >= 800
    mma_m16n8k32(low[0], low[1], high[0], high[1], q_low.word[w], q_high.word[w],
                 q_low.word[w + 1], q_high.word[w + 1], x.word[w], x.word[w + 1]);
#else
    UNROLLED for (int i = w; i < w + 2; i++) {
      mma_m8n8k16(low[0], low[1], q_low.word[i], x.word[i]);
      mma_m8n8k16(high[0], high[1], q_high.word[i], x.word[i]);
    }
#endif
  }

  static INLINE void accumulate(Total (&totals)[8][8], const Words* queries, const Words* rows,
                                Lane lane) {
    const int own = 4 * lane.g + lane.t, group = lane.n_chunks * CHUNK_LOADS;
    Words x[4];
    UNROLLED for (int n = 0; n < 4; n++) x[n] = rows[n * group + own];
    UNROLLED for (int m = 0; m < 8; m += 2) {
      const Words low = queries[m * group + own], high = queries[(m + 1) * group + own];
      UNROLLED for (int w = 0; w < 4; w += 2) {
        UNROLLED for (int n = 0; n < 4; n++) {
          multiply(&totals[m][2 * n], &totals[m + 1][2 * n], low, high, x[n], w);
        }
      }
    }
  }

  static INLINE float finish(Total total, Lane) { return total; }
};

// ---- Distances between float32 codes -----------------------------------------------------------

// A chunk is four columns. Form::add takes one of them into a pair's total, and must leave the
// total alone if both values are 0, as padding is. Form::finish gives a finite distance.
template <class Form, int N_SUMS = 1>
struct Float32 {
  struct alignas(16) Words { float word[4]; };
  struct Total { float first, second; };  // A sum that a form does not use takes no register.
  static constexpr int CHUNK_LOADS = GROUP, RESIDENT_BLOCKS = N_SUMS == 1 ? 3 : 2;

  static INLINE void accumulate(Total (&totals)[8][8], const Words* queries, const Words* rows,
                                Lane lane) {
    const int group = lane.n_chunks * CHUNK_LOADS;
    Words x[8];
    UNROLLED for (int n = 0; n < 8; n++) x[n] = rows[n / 2 * group + 2 * lane.t + n % 2];
    UNROLLED for (int m = 0; m < 8; m++) {
      if (m >= lane.n_groups) break;
      const Words q = queries[m * group + lane.g];
      UNROLLED for (int w = 0; w < 4; w++) {
        UNROLLED for (int n = 0; n < 8; n++) Form::add(totals[m][n], q.word[w], x[n].word[w], lane);
      }
    }
  }

  static INLINE float finish(Total total, Lane) { return total.first; }
};

struct Euclidean : Float32<Euclidean> {
  static INLINE void add(Total& total, float q, float x, Lane) { total.first += (q - x) * (q - x); }
  static INLINE float finish(Total total, Lane) { return sqrtf(total.first); }
};

struct Manhattan : Float32<Manhattan> {
  static INLINE void add(Total& total, float q, float x, Lane) { total.first += fabsf(q - x); }
};

struct Chebyshev : Float32<Chebyshev> {
  static INLINE void add(Total& total, float q, float x, Lane) {
    total.first = fmaxf(total.first, fabsf(q - x));
  }
};

struct Minkowski : Float32<Minkowski> {
  static INLINE void add(Total& total, float q, float x, Lane lane) {
    total.first += exp2f(lane.power * __log2f(fabsf(q - x)));
  }
  static INLINE float finish(Total total, Lane lane) {
    // Powers that underflowed may have been rounded up, and those that overflowed are infinite.
    const float sum = fminf(fmaxf(total.first - 0x1p-100f, 0.0f), 0x1p120f);
    return exp2f(__fdividef(__log2f(sum), lane.power));
  }
};

struct Hamming : Float32<Hamming> {
  static INLINE void add(Total& total, float q, float x, Lane) { total.first += float(q != x); }
};

struct Canberra : Float32<Canberra> {
  static INLINE void add(Total& total, float q, float x, Lane) {
    total.first += __fdividef(fabsf(q - x), fabsf(q) + fabsf(x) + 0x1p-100f);
  }
};

struct BrayCurtis : Float32<BrayCurtis, 2> {
  static INLINE void add(Total& total, float q, float x, Lane) {
    total.first += fabsf(q - x);
    total.second += fabsf(q + x);
  }
  static INLINE float finish(Total total, Lane) {
    return __fdividef(total.first, total.second + 0x1p-23f * total.first + 0x1p-60f);
  }
};

struct Jaccard : Float32<Jaccard, 2> {  // The codes are 0 and 1.
  static INLINE void add(Total& total, float q, float x, Lane) {
    total.first += fabsf(q - x);
    total.second += fmaxf(q, x);
  }
  static INLINE float finish(Total total, Lane) {
    return __fdividef(total.first, fmaxf(total.second, 1.0f));
  }
};

struct NanEuclidean : Float32<NanEuclidean, 2> {  // The second sum counts the missing columns.
  static INLINE void add(Total& total, float q, float x, Lane) {
    const float gap = q - x;
    if (gap == gap) total.first += gap * gap; else total.second += 1.0f;
  }
  static INLINE float finish(Total total, Lane lane) {
    return sqrtf(total.first * __fdividef(lane.width, fmaxf(lane.width - total.second, 1.0f)));
  }
};

// ---- The test and the lists --------------------------------------------------------------------

INLINE int row_of(int n, Lane lane) { return GROUP * (n / 2) + 2 * lane.t + n % 2; }

// The test of search/brute/codes.py. Returns bit 8 m + n for each of the lane's pairs that passes.
INLINE uint64 passing(const FORM::Total (&totals)[8][8], const QueryTerms* queries,
                      const RowTerms* rows, Lane lane) {
  RowTerms x[8];
  UNROLLED for (int n = 0; n < 8; n++) x[n] = rows[row_of(n, lane)];
  uint64 passed = 0;
  UNROLLED for (int m = 0; m < 8; m++) {
    const QueryTerms q = queries[GROUP * m + lane.g];
    float scores[8];
    bool any = false;
    UNROLLED for (int n = 0; n < 8; n++) {
      const float product = FORM::finish(totals[m][n], lane) * x[n].scale;
      scores[n] = fmaf(product, q.weight, fmaf(x[n].error, q.slope, x[n].base));
      any |= scores[n] <= q.threshold;
    }
    if (any) {
      UNROLLED for (int n = 0; n < 8; n++) {
        passed |= uint64(scores[n] <= q.threshold) << (8 * m + n);
      }
    }
  }
  return passed;
}

// As in search/request.py, given a row's keys and a query's ranges.
INLINE bool is_eligible(const uint64* keys, const uint64* ranges, int n_conditions) {
  _Pragma("unroll 1") for (int i = 0; i < n_conditions; i++) {
    if (keys[i] - ranges[2 * i] >= ranges[2 * i + 1]) return false;
  }
  return true;
}

// Scans positions start to stop of a slab; start is a multiple of WARP_ROWS. A block takes
// BLOCK_WARPS warps of rows by its y, and every gridDim.x-th warp of queries from its x. So the
// blocks that run together share their rows in the cache.
extern "C" __global__ void __launch_bounds__(32 * BLOCK_WARPS, FORM::RESIDENT_BLOCKS) scan(
    const FORM::Words* queries, const QueryTerms* query_terms, int n_queries,
    const FORM::Words* rows, const RowTerms* row_terms, int start, int stop,
    int n_chunks, float width, float power,
    int64 first_row, int64 stride, int64 n_rows,                          // A Slab.
    const uint64* keys, const uint64* ranges, int n_conditions,           // An Eligible.
    int* counts, int64* listed_rows, double* distances, int capacity) {   // The Lists.
  const int first = start + WARP_ROWS * (BLOCK_WARPS * blockIdx.y + threadIdx.x / 32);
  if (first >= stop) return;  // Whole warps leave, so every mma.sync has all its lanes.
  const int64 group_loads = int64(n_chunks) * FORM::CHUNK_LOADS;
  Lane lane = {int(threadIdx.x % 32 / 4), int(threadIdx.x % 4), n_chunks, 0, width, power};

  for (int q = WARP_QUERIES * blockIdx.x; q < n_queries; q += WARP_QUERIES * gridDim.x) {
    lane.n_groups = (n_queries - q + GROUP - 1) / GROUP;
    FORM::Total totals[8][8] = {};
    _Pragma("unroll 1") for (int chunk = 0; chunk < n_chunks; chunk++) {
      FORM::accumulate(totals, queries + q / GROUP * group_loads + chunk * FORM::CHUNK_LOADS,
                       rows + first / GROUP * group_loads + chunk * FORM::CHUNK_LOADS, lane);
    }
    uint64 passed = passing(totals, query_terms + q, row_terms + first, lane);
    for (; passed; passed &= passed - 1) {
      const int bit = __ffsll(passed) - 1;
      const int64 query = q + GROUP * (bit / 8) + lane.g;
      const int64 row = first_row + (first + row_of(bit % 8, lane)) * stride % n_rows;
      const uint64* wanted = ranges + 2 * query * n_conditions;
      if (!is_eligible(keys + row * n_conditions, wanted, n_conditions)) continue;
      const int slot = atomicAdd(counts + query, 1);
      if (slot < capacity) {
        listed_rows[query * capacity + slot] = row;
        distances[query * capacity + slot] = 0.0;  // It is yet to be measured.
      }
    }
    __syncwarp();  // The lanes have appended different numbers of rows.
  }
}
