#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/sections.h"
#include "ir/target.h"
#include "ir/text/keywords.h"

namespace lora::ir::sections {
namespace {

constexpr int kRowsOfA = 64;
constexpr int kRunsInLine = 8;

constexpr char kDescriptor[] =
    R"(// A tile with the 128-byte swizzle, whose groups of eight lines lie back to back, from its `run`th
// 16 bytes on. If its lines go along n, its boxes of 64 columns lie 8 KiB apart.
template <bool kAlongN = false>
__device__ __forceinline__ uint64_t descriptor(const void* tile, int run) {
  return (shared_address(tile) >> 4 | (kAlongN ? 512ull : 1ull) << 16 | 64ull << 32 | 1ull << 62) + run;
})";

// $0: the function; $1: the type of a sum; $2: the instruction; $3, $4: the sums, in it and as
// operands; $5 to $7: the numbers of the other operands; $8: the instruction's last arguments.
constexpr char kWgmma[] =
    R"(__device__ __forceinline__ void $0(void* sums, uint64_t a, uint64_t b, int accumulate) {
  $1* const d = static_cast<$1*>(sums);
  asm volatile("{ .reg .pred accumulate; setp.ne.b32 accumulate, %$7, 0;"
      "  wgmma.mma_async.sync.aligned.$2 {"$3
      "}, %$5, %$6, accumulate$8; }"
      :$4
      : "l"(a), "l"(b), "r"(accumulate));
})";

constexpr char kSettle[] =
    R"(// The compiler does not know that a wait changes registers. This keeps their readers behind it.
__device__ __forceinline__ void settle(float& x) { asm volatile("" : "+f"(x) :: "memory"); })";

std::string WgmmaFunction(const std::string& name, Factor factor, int n, bool along_n) {
  const bool integer = factor == Factor::kS8;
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
  std::string scales_and_transposes = integer ? "" : ", 1, 1";
  if (PerWord(factor) == 2) absl::StrAppend(&scales_and_transposes, ", 0, ", along_n ? 1 : 0);
  return absl::Substitute(kWgmma, name, integer ? "int" : "float",
                          absl::StrCat("m64n", n, MmaTypes(factor)), numbers, operands, sums,
                          sums + 1, sums + 2, scales_and_transposes);
}

// This, and a tile's runs, follow the PTX manual's formulas rather than the row's layouts, so that
// each checks the other.
template <Factor kFactor, bool kAlongN>
void WgmmaMeaning(OperandValues v) {
  constexpr size_t kDepth = kMmaWords * PerWord(kFactor);
  const size_t n = v[3].size() / kDepth;
  std::array<float, kDepth> b{};
  for (size_t col = 0; col < n; ++col) {
    for (size_t k = 0; k < kDepth; ++k) b[k] = v[3][kAlongN ? k * n + col : col * kDepth + k];
    for (size_t row = 0; row < kRowsOfA; ++row) {
      const size_t thread = row / 16 * kWarpSize + row % 8 * 4 + col % 8 / 2;
      float& sum = v[0][thread * n / 2 + col / 8 * 4 + row % 16 / 8 * 2 + col % 2];
      sum = MmaStep(kFactor, sum, v[1].subspan(row * kDepth, kDepth), b);
    }
  }
}

// A tile of `lines` by `length` elements is made of boxes one cache line long. The instruction
// reads the first `runs` of its first `lines_read`.
OperandSpec Tile(Factor factor, int lines, int length, int lines_read, int runs) {
  const int per_run = 4 * PerWord(factor);
  const int line = kRunsInLine * per_run;
  OperandSpec tile{OperandKind::kTile, Access::kRead, lines_read * runs * per_run,
                   Layout::RowMajor(lines, line)};
  if (length > line) tile.fragment->dims[kCols].push_back({length / line, lines * line});
  tile.fragment->swizzle =
      LineSwizzle(PerWord(factor) == 2 ? ElementType::kF16 : ElementType::kF32);
  for (int i = 0; i < lines_read * runs; ++i) {
    const int run = i % runs;
    tile.runs.push_back((run / kRunsInLine * lines + i / runs) * kRunsInLine + run % kRunsInLine);
  }
  return tile;
}

// Only operands of 16 bits may lie along n.
template <Factor kFactor, bool kAlongN = false>
Instruction Wgmma(int n) {
  constexpr int kDepth = kMmaWords * PerWord(kFactor);
  const auto along_k = [](int rows) { return Tile(kFactor, rows, 4 * kDepth, rows, 2); };
  OperandSpec b = kAlongN ? Tile(kFactor, 4 * kDepth, n, kDepth, n / 8) : along_k(n);
  if (!kAlongN) b.fragment = b.fragment->Transposed();
  const OperandSpec advance{OperandKind::kIndex};
  const std::string shape = absl::StrCat("m64n", n, "k", kDepth);
  const std::string function =
      absl::StrCat("wgmma_", shape, "_", Keyword(kFactor), kAlongN ? "_trans" : "");
  return ForHopper(
      {.name = absl::StrCat("wgmma.", shape, ".", Keyword(kFactor), kAlongN ? ".trans" : ""),
       .effect = Effect::kMatmul,
       .threads = kWarpGroupSize,
       .operands = {Registers(Access::kUpdate, n / 2),
                    along_k(kRowsOfA),
                    advance,
                    b,
                    advance,
                    {OperandKind::kGuard}},
       .meaning = WgmmaMeaning<kFactor, kAlongN>,
       .call = absl::StrCat(function, "(&$0, descriptor(&$1, $2), descriptor",
                            kAlongN ? "<true>" : "", "(&$3, $4), $5);"),
       .support = {kSharedAddress, kDescriptor, WgmmaFunction(function, kFactor, n, kAlongN)},
       .factor = kFactor});
}

Instruction ForGroup(Instruction op) {
  op.threads = kWarpGroupSize;
  return ForHopper(std::move(op));
}

}  // namespace

std::vector<Instruction> WarpGroup() {
  std::vector<Instruction> section = {
      ForGroup(
          Plain("wgmma.fence", Effect::kRegisterFence, "wgmma_fence", "wgmma.fence.sync.aligned")),
      ForGroup(Plain("wgmma.commit", Effect::kCommit, "wgmma_commit",
                     "wgmma.commit_group.sync.aligned")),
      ForHopper(
          Counted("wgmma.wait", Effect::kWait, "wgmma_wait", "wgmma.wait_group.sync.aligned")),
      {.name = "settle",
       .effect = Effect::kHint,
       .operands = {Registers(Access::kUpdate)},
       .call = "settle($0);",
       .support = {kSettle}}};
  using enum Factor;
  for (const int n : {64, 128, 256}) {
    section.insert(section.end(), {Wgmma<kTf32>(n), Wgmma<kF16>(n), Wgmma<kF16, true>(n),
                                   Wgmma<kBf16>(n), Wgmma<kBf16, true>(n), Wgmma<kS8>(n)});
  }
  return section;
}

}  // namespace lora::ir::sections
