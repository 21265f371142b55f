#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/rows/rows.h"
#include "ir/rows/steps.h"
#include "ir/target.h"

namespace lora::ir::rows {
namespace {

constexpr int kRowsOfA = 64;

constexpr char kDescriptor[] =
    R"(// A k-major tile with the 128-byte swizzle, whose groups of eight rows lie back to back. Adding 2
// moves it eight words along k.
__device__ __forceinline__ uint64_t descriptor(const float* tile) {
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
    R"(__device__ __forceinline__ void $0($1* d, const float* a_tile, const float* b_tile) {
  const uint64_t a = descriptor(a_tile), b = descriptor(b_tile);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
$2
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
})";

// In these, $0 is one `wgmma`, and $1 the rows of b.
constexpr char kOneProduct[] = R"(  #pragma unroll
  for (int k = 0; k < 8; k += 2) $0(d, a + k, b + k, 1);)";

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
};

constexpr Input kF16 = {"f16", 16, ", 1, 1, 0, 0"};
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
template <int kWords>
std::array<float, kWords> RowOfTile(Words tile, int row) {
  const size_t rows = tile.size() / kWords;
  std::array<float, kWords> words{};
  for (int k = 0; k < kWords; ++k) {
    words[k] = tile[(k / 32 * rows + row) * 32 + (k % 32 / 4 ^ row % 8) * 4 + k % 4];
  }
  return words;
}

// `kCompute` gets one sum, or the first of its partial sums, which lie `apart`.
template <int kWords, void (*kCompute)(Words a, Words b, float* d, int apart)>
void GroupMeaning(OperandValues v) {
  const int sums = static_cast<int>(v[2].size()) / kWords / 2;
  for (int thread = 0; thread < kWarpGroupSize; ++thread) {
    for (int i = 0; i < sums; ++i) {
      const int row = thread / 32 * 16 + thread % 32 / 4 + i % 4 / 2 * 8;
      const int col = i / 4 * 8 + thread % 4 * 2 + i % 2;
      kCompute(RowOfTile<kWords>(v[1], row), RowOfTile<kWords>(v[2], col),
               &v[0][thread * v[0].size() / kWarpGroupSize + i], sums);
    }
  }
}

void ComputeTf32(Words a, Words b, float* d, int /*apart*/) { *d = Tf32Products(*d, a, b); }
void ComputeF16(Words a, Words b, float* d, int /*apart*/) { *d = F16Products(*d, a, b); }
void ComputeF16x3(Words a, Words b, float* d, int /*apart*/) { *d = F16x3Products(0, a, b); }

void ComputeI8x6(Words a, Words b, float* d, int apart) {
  const std::array<int, 3> by_weight = DigitProducts(a, b);
  for (int i = 0; i < 3; ++i) d[i * apart] = static_cast<float>(by_weight[i]);
}

// A k-major tile of `rows`: whole lines of each row, and then the next lines.
OperandSpec Tile(int rows, int words) {
  Layout layout = Layout::RowMajor(rows, kPackedLine);
  if (words > kPackedLine) layout.dims[kCols].push_back({words / kPackedLine, rows * kPackedLine});
  layout.swizzle = kLineSwizzle;
  return {OperandKind::kTile, Access::kRead, rows * words, layout};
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
};

Instruction Product(const Form& form, int n) {
  const bool integer = &form.input == &kS8;
  const std::string one = absl::StrCat("wgmma_", form.input.type, "_n", n);
  const std::string all = absl::StrCat("issue_", form.name, "_n", n);
  OperandSpec b = Tile(n, form.words);
  b.fragment = b.fragment->Transposed();
  return {.name = absl::StrCat("wgmma.", form.sums, ".n", n),
          .effect = Effect::kMatmul,
          .threads = kWarpGroupSize,
          .least_arch = kHopper,
          .operands = {form.partials == 0 ? Registers(Access::kUpdate, n / 2)
                                          : Registers(Access::kWrite, form.partials * n / 2),
                       Tile(kRowsOfA, form.words), b},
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
          .specific = true};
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
      "tf32", "tf32", kTf32, 32, kOneProduct, 4, 0, "settle", GroupMeaning<32, ComputeTf32>,
      nullptr};
  const Form f16{
      "f16", "f16.k64", kF16, 32, kOneProduct, 4, 0, "note", GroupMeaning<32, ComputeF16>, StepF16};
  const Form f16x3{"f16x3",  "f16x3.k64",    kF16,
                   64,       kThreeProducts, 12,
                   1,        "promote",      GroupMeaning<64, ComputeF16x3>,
                   StepF16x3};
  const Form i8x6{"i8x6",  "i8x6.k32",       kS8,
                  32,      kSixProducts,     6,
                  3,       "promote.digits", GroupMeaning<32, ComputeI8x6>,
                  StepI8x6};
  // The widths are those whose sums, energies and partial sums fit a thread's registers.
  return {
      Product(tf32, 64),
      Product(tf32, 128),
      Product(tf32, 256),
      Product(f16, 64),
      Product(f16, 128),
      Product(f16x3, 64),
      Product(f16x3, 128),
      Product(i8x6, 64),
      {.name = "wgmma.wait",
       .effect = Effect::kWait,
       .least_arch = kHopper,
       .operands = {{OperandKind::kInteger}},
       .call = R"(asm volatile("wgmma.wait_group.sync.aligned $0;" ::: "memory");)",
       .specific = true},
      Finish(
          "settle", 1, 0, [](OperandValues) {}, "settled($0);"),
      Finish("note", 2, 0, Note, "note($0, $1);"),
      Finish(
          "promote", 2, 1, [](OperandValues v) { Promote(v[2][0], v[0][0], v[1][0]); },
          "promote_one($0, $1, settled($2));"),
      Finish("promote.digits", 2, 3, PromoteDigits,
             "promote_one($0, $1, settled($4) * 256 + settled($3) + ((settled($2) + 128) >> 8));"),
  };
}

}  // namespace lora::ir::rows
