#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/rows.h"
#include "ir/ops/steps.h"
#include "ir/target.h"

namespace lora::ir::rows {
namespace {

constexpr int kRowsOfA = 64;

constexpr char kDescriptor[] =
    R"(// A k-major tile with the 128-byte swizzle, whose groups of eight rows lie back to back. Adding 2
// moves it eight words along k.
__device__ __forceinline__ uint64_t descriptor(const void* tile) {
  return shared_address(tile) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
})";

// $0: the function; $1: the type of a sum; $2: the instruction; $3, $4: the sums, in it and as
// operands; $5 to $7: the numbers of the other operands; $8: the instruction's last arguments.
constexpr char kWgmma[] =
    R"(__device__ __forceinline__ void $0($1* d, uint64_t a, uint64_t b, int accumulate) {
  asm volatile("{ .reg .pred accumulate; setp.ne.b32 accumulate, %$7, 0;"
      "  wgmma.mma_async.sync.aligned.$2 {"$3
      "}, %$5, %$6, accumulate$8; }"
      :$4
      : "l"(a), "l"(b), "r"(accumulate));
})";

// $0: the function; $1: the type of a sum; $2: its `wgmma`s.
constexpr char kIssue[] =
    R"(__device__ __forceinline__ void $0($1* d, const void* a_tile, const void* b_tile) {
  const uint64_t a = descriptor(a_tile), b = descriptor(b_tile);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
$2
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
})";

// In these, $0 is one `wgmma`, and $1 the rows of b.
constexpr char kOneProduct[] = R"(  #pragma unroll
  for (int k = 0; k < 8; k += 2) $0(d, a + k, b + k, 1);)";

constexpr char kOneProductAlongN[] =
    R"(  // b has a line for each k, in boxes of 64 columns that lie 8 KiB apart, not 16 bytes.
  #pragma unroll
  for (int k = 0; k < 4; ++k) $0(d, a + 2 * k, b + (511 << 16) + 128 * k, 1);)";

constexpr char kThreeProducts[] = R"(  #pragma unroll
  for (int k = 0; k < 4; ++k) {  // Two lines, each with high, low, high and low parts.
    const uint64_t a_high = a + k / 2 * 64 * 8 + k % 2 * 4, b_high = b + k / 2 * $1 * 8 + k % 2 * 4;
    $0(d, a_high + 2, b_high, k);
    $0(d, a_high, b_high + 2, 1);
    $0(d, a_high, b_high, 1);
  })";

constexpr char kSixProducts[] = R"(  #pragma unroll
  for (int weight = 0; weight < 3; ++weight) {
    #pragma unroll
    for (int digit = weight; digit < 3; ++digit) {
      $0(d + weight * $1 / 2, a + 2 * digit, b + 2 * (2 + weight - digit), digit > weight);
    }
  })";

constexpr char kSettled[] =
    R"(// The compiler does not know that a wait changes registers. This keeps their readers behind it.
__device__ __forceinline__ float& settled(float& x) {
  asm volatile("" : "+f"(x) :: "memory");
  return x;
}

__device__ __forceinline__ int& settled(int& x) {
  asm volatile("" : "+r"(x) :: "memory");
  return x;
})";

constexpr char kNote[] = R"(__device__ __forceinline__ void note(float& sum, float& energy) {
  settled(sum);
  energy = __fmaf_rn(sum, sum, energy);
})";

constexpr char kPromoteOne[] =
    R"(__device__ __forceinline__ void promote_one(float& sum, float& energy, float partial) {
  sum = __fadd_rn(sum, partial);
  energy = __fmaf_rn(sum, sum, energy);
})";

struct Input {
  const char* type;
  int depth;  // The terms in eight words.
  const char* last_arguments;
  bool b_along_n = false;  // Which only operands of 16 bits allow.
};

constexpr Input kF16 = {"f16", 16, ", 1, 1, 0, 0"};
constexpr Input kBf16 = {"bf16", 16, ", 1, 1, 0, 0"};
constexpr Input kF16AlongN = {"f16", 16, ", 1, 1, 0, 1", true};
constexpr Input kBf16AlongN = {"bf16", 16, ", 1, 1, 0, 1", true};
constexpr Input kTf32 = {"tf32", 8, ", 1, 1"};
constexpr Input kS8 = {"s8", 32, ""};

std::string WgmmaFunction(const std::string& name, const Input& input, int n) {
  const bool integer = &input == &kS8;
  const int sums = n / 2;
  std::string numbers;
  std::string operands;
  for (int i = 0; i < sums; ++i) {
    const char* comma = i + 1 < sums ? "," : "";
    absl::StrAppend(&numbers, i % 16 == 0 ? "\n      \" %" : " %", i, comma,
                    i % 16 == 15 ? "\"" : "");
    absl::StrAppend(&operands, i % 6 == 0 && i > 0 ? "\n       " : "",
                    integer ? " \"+r\"(d[" : " \"+f\"(d[", i, "])", comma);
  }
  const std::string shape = absl::StrCat("m64n", n, "k", input.depth, integer ? ".s32." : ".f32.",
                                         input.type, ".", input.type);
  return absl::Substitute(kWgmma, name, integer ? "int" : "float", shape, numbers, operands, sums,
                          sums + 1, sums + 2, input.last_arguments);
}

// These follow the PTX manual's formulas rather than the row's layouts, so that each checks the
// other.
template <int kDepth, int kLine = kPackedLine>
struct AlongK {
  static constexpr int kTerms = kDepth;

  static std::array<float, kDepth> Terms(Words tile, int row) {
    constexpr int kRun = kLine / 8;
    const size_t rows = tile.size() / kDepth;
    std::array<float, kDepth> terms{};
    for (int k = 0; k < kDepth; ++k) {
      terms[k] =
          tile[(k / kLine * rows + row) * kLine + (k % kLine / kRun ^ row % 8) * kRun + k % kRun];
    }
    return terms;
  }
};

using NarrowAlongK = AlongK<64, 64>;

struct NarrowAlongN {
  static std::array<float, 64> Terms(Words tile, int col) {
    std::array<float, 64> terms{};
    for (int k = 0; k < 64; ++k) {
      terms[k] = tile[(col / 64 * 64 + k) * 64 + (col % 64 / 8 ^ k % 8) * 8 + col % 8];
    }
    return terms;
  }
};

// `kCompute` gets one sum, or the first of its partial sums, which lie `apart`.
template <typename A, void (*kCompute)(Words a, Words b, float* d, int apart), typename B = A>
void GroupMeaning(OperandValues v) {
  const int sums = static_cast<int>(v[2].size()) / A::kTerms / 2;
  for (int thread = 0; thread < kWarpGroupSize; ++thread) {
    for (int i = 0; i < sums; ++i) {
      const int row = thread / 32 * 16 + thread % 32 / 4 + i % 4 / 2 * 8;
      const int col = i / 4 * 8 + thread % 4 * 2 + i % 2;
      kCompute(A::Terms(v[1], row), B::Terms(v[2], col),
               &v[0][thread * v[0].size() / kWarpGroupSize + i], sums);
    }
  }
}

void ComputeNarrow(Words a, Words b, float* d, int /*apart*/) {
  *d = ContinueChain(*d, a, b, kNarrow);
}
void ComputeTf32(Words a, Words b, float* d, int /*apart*/) { *d = Tf32Products(*d, a, b); }
void ComputeF16(Words a, Words b, float* d, int /*apart*/) { *d = F16Products(*d, a, b); }
void ComputeF16x3(Words a, Words b, float* d, int /*apart*/) { *d = F16x3Products(0, a, b); }

void ComputeI8x6(Words a, Words b, float* d, int apart) {
  const std::array<int, 3> by_weight = DigitProducts(a, b);
  for (int i = 0; i < 3; ++i) d[i * apart] = static_cast<float>(by_weight[i]);
}

// A tile that is contiguous along its columns: whole lines of each row, and then the next lines.
OperandSpec Tile(int rows, int cols, ElementType type) {
  const int line = PerLine(type);
  Layout layout = Layout::RowMajor(rows, line);
  if (cols > line) layout.dims[kCols].push_back({cols / line, rows * line});
  layout.swizzle = LineSwizzle(type);
  return {OperandKind::kTile, Access::kRead, rows * cols, layout};
}

struct Form {
  const char* name;
  const char* sums;
  const Input& input;
  int words;
  const char* products;
  int mmas;
  int partials;  // For each sum. With none, the sum stays in the tensor core.
  const char* finish;
  void (*meaning)(OperandValues);
  Step step;
  ElementType factors = ElementType::kF32;
};

Instruction Product(const Form& form, int n) {
  const bool integer = &form.input == &kS8;
  const bool along_n = form.input.b_along_n;
  const std::string ending = along_n ? "_trans" : "";
  const std::string one =
      absl::StrCat("wgmma_m64n", n, "k", form.input.depth, "_", form.input.type, ending);
  const std::string all = absl::StrCat("wgmma_tile_n", n, "_", form.name, ending);
  const int depth = form.words * PerWord(form.factors);
  OperandSpec b = along_n ? Tile(depth, n, form.factors) : Tile(n, depth, form.factors);
  if (!along_n) b.fragment = b.fragment->Transposed();
  return {.name = absl::StrCat("wgmma.", form.sums, ".n", n, along_n ? ".trans" : ""),
          .effect = Effect::kMatmul,
          .threads = kWarpGroupSize,
          .least_arch = kHopper,
          .operands = {form.partials == 0 ? Registers(Access::kUpdate, n / 2)
                                          : Registers(Access::kWrite, form.partials * n / 2),
                       Tile(kRowsOfA, depth, form.factors), b},
          .meaning = form.meaning,
          .call = all + "(&$0, &$1, &$2);",
          .support = {kSharedAddress, kDescriptor, WgmmaFunction(one, form.input, n),
                      absl::Substitute(kIssue, all, integer ? "int" : "float",
                                       absl::Substitute(form.products, one, n))},
          .step = form.step,
          .terms_per_word = form.step == StepF16 ? 2 : 1,
          .mmas = form.mmas,
          .integer_mmas = integer,
          .sums = form.sums,
          .finish = form.finish,
          .specific = true,
          .factors = form.factors};
}

Form NarrowForm(const Input& input, ElementType type) {
  return {type == ElementType::kBf16 ? "bf16" : "half",
          input.type,
          input,
          32,
          input.b_along_n ? kOneProductAlongN : kOneProduct,
          4,
          0,
          "settle",
          input.b_along_n ? GroupMeaning<NarrowAlongK, ComputeNarrow, NarrowAlongN>
                          : GroupMeaning<NarrowAlongK, ComputeNarrow>,
          nullptr,
          type};
}

Instruction Finish(const char* name, int updated, int partials, void (*meaning)(OperandValues),
                   const char* call) {
  Instruction row{.name = name, .meaning = meaning, .call = call, .support = {kSettled}};
  row.operands.assign(updated, Registers(Access::kUpdate));
  row.operands.insert(row.operands.end(), partials, Registers(Access::kRead));
  if (updated > 1) row.support.emplace_back(partials > 0 ? kPromoteOne : kNote);
  return row;
}

void Note(OperandValues v) { v[1][0] = std::fma(v[0][0], v[0][0], v[1][0]); }

void PromoteDigits(OperandValues v) {
  const auto partial = [&](int i) { return static_cast<int>(v[2 + i][0]); };
  Promote(JoinDigitProducts({partial(0), partial(1), partial(2)}), v[0][0], v[1][0]);
}

}  // namespace

std::vector<Instruction> WarpGroup() {
  const Form tf32{
      "tf32", "tf32", kTf32, 32, kOneProduct, 4, 0, "settle", GroupMeaning<AlongK<32>, ComputeTf32>,
      nullptr};
  const Form f16{
      "f16",  "f16.k64", kF16, 32, kOneProduct, 4, 0, "note", GroupMeaning<AlongK<32>, ComputeF16>,
      StepF16};
  const Form f16x3{"f16x3",  "f16x3.k64",    kF16,
                   64,       kThreeProducts, 12,
                   1,        "promote",      GroupMeaning<AlongK<64>, ComputeF16x3>,
                   StepF16x3};
  const Form i8x6{"i8x6",  "i8x6.k32",       kS8,
                  32,      kSixProducts,     6,
                  3,       "promote.digits", GroupMeaning<AlongK<32>, ComputeI8x6>,
                  StepI8x6};
  // The widths are those whose sums, energies and partial sums fit a thread's registers.
  std::vector<Instruction> section = {
      Product(tf32, 64),
      Product(tf32, 128),
      Product(tf32, 256),
      Product(f16, 64),
      Product(f16, 128),
      Product(f16x3, 64),
      Product(f16x3, 128),
      Product(i8x6, 64),
      ForHopper(
          Counted("wgmma.wait", Effect::kWait, "wgmma_wait", "wgmma.wait_group.sync.aligned")),
      Finish(
          "settle", 1, 0, [](OperandValues) {}, "settled($0);"),
      Finish("note", 2, 0, Note, "note($0, $1);"),
      Finish(
          "promote", 2, 1, [](OperandValues v) { Promote(v[2][0], v[0][0], v[1][0]); },
          "promote_one($0, $1, settled($2));"),
      Finish("promote.digits", 2, 3, PromoteDigits,
             "promote_one($0, $1, settled($4) * 256 + settled($3) + ((settled($2) + 128) >> 8));"),
  };
  for (const Form& form :
       {NarrowForm(kBf16, ElementType::kBf16), NarrowForm(kBf16AlongN, ElementType::kBf16),
        NarrowForm(kF16, ElementType::kF16), NarrowForm(kF16AlongN, ElementType::kF16)}) {
    for (const int n : {64, 128, 256}) section.push_back(Product(form, n));
  }
  return section;
}

}  // namespace lora::ir::rows
