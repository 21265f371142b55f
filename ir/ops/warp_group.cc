#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "ir/numerics/arithmetic.h"
#include "ir/ops/sections.h"
#include "ir/target.h"
#include "ir/text/keywords.h"

namespace lora::ir::sections {
namespace {

constexpr int kRowsOfA = 64;
constexpr int kRunsInLine = 8;
constexpr size_t kOperandsWithAInRegisters = 5;

constexpr char kDescriptor[] =
    R"(// A tile with the 128-byte swizzle, whose groups of eight lines lie back to back, from its `run`th
// 16 bytes on. If its lines go along m or n, its boxes of 64 lie 8 KiB apart.
template <bool kTransposed = false>
__device__ __forceinline__ uint64_t descriptor(const void* tile, int run) {
  return (shared_address(tile) >> 4 | (kTransposed ? 512ull : 1ull) << 16 | 64ull << 32 | 1ull << 62) + run;
})";

// $0: the function, up to its parameter a; $1: the type of a sum; $2: the instruction; $3, $4: the
// sums, in it and as operands; $5, $6: a, likewise; $7, $8: the numbers of the last two operands;
// $9: the instruction's last arguments.
constexpr char kWgmma[] =
    R"(__device__ __forceinline__ void $0 a, uint64_t b, int accumulate) {
  $1* const d = static_cast<$1*>(sums);
  asm volatile("{ .reg .pred accumulate; setp.ne.b32 accumulate, %$8, 0;"
      "  wgmma.mma_async.sync.aligned.$2 {"$3
      "}, $5, %$7, accumulate$9; }"
      :$4
      : $6, "l"(b), "r"(accumulate));
})";

constexpr char kSettle[] =
    R"(// The compiler does not know that a wait changes registers. This keeps their readers behind it.
__device__ __forceinline__ void settle(float& x) { asm volatile("" : "+f"(x) :: "memory"); })";

std::string WgmmaFunction(const std::string& name, Factor factor, int n, bool along_m, bool along_n,
                          bool a_in_registers) {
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
  if (PerWord(factor) == 2) {
    if (!a_in_registers) scales_and_transposes += along_m ? ", 1" : ", 0";
    scales_and_transposes += along_n ? ", 1" : ", 0";
  }
  const std::string a =
      a_in_registers ? absl::Substitute("{%$0, %$1, %$2, %$3}", sums, sums + 1, sums + 2, sums + 3)
                     : absl::StrCat("%", sums);
  const char* a_operands =
      a_in_registers
          ? R"("r"(word_at(a, 0)), "r"(word_at(a, 1)), "r"(word_at(a, 2)), "r"(word_at(a, 3)))"
          : R"("l"(a))";
  const int b = sums + (a_in_registers ? 4 : 1);
  return absl::Substitute(
      kWgmma, absl::StrCat(name, "(void* sums, ", a_in_registers ? "const void*" : "uint64_t"),
      integer ? "int" : "float", absl::StrCat("m64n", n, MmaTypes(factor)), numbers, operands, a,
      a_operands, b, b + 1, scales_and_transposes);
}

// This, and a tile's runs, follow the PTX manual's formulas rather than the instruction's layouts,
// so that each checks the other.
template <Factor kFactor, bool kAlongN, bool kAlongM>
void WgmmaMeaning(OperandValues v) {
  constexpr size_t kPer = PerWord(kFactor);
  constexpr size_t kDepth = kMmaWords * kPer;
  const auto thread_of = [](size_t row, size_t member) {
    return row / 16 * kWarpSize + row % 8 * 4 + member;
  };
  std::vector<float> a(v[1].begin(), v[1].end());
  if (v.size() == kOperandsWithAInRegisters) {
    for (size_t i = 0; i < a.size(); ++i) {
      const size_t row = i / kDepth;
      const size_t word = i % kDepth / kPer;
      a[i] = v[1][(thread_of(row, word % 4) * 4 + word / 4 * 2 + row % 16 / 8) * kPer + i % kPer];
    }
  }
  for (size_t i = 0; kAlongM && i < a.size(); ++i) a[i] = v[1][i % kDepth * kRowsOfA + i / kDepth];
  const std::span<float> tile = v.end()[-3];
  const size_t n = tile.size() / kDepth;
  std::array<float, kDepth> b{};
  for (size_t col = 0; col < n; ++col) {
    for (size_t k = 0; k < kDepth; ++k) b[k] = tile[kAlongN ? k * n + col : col * kDepth + k];
    for (size_t row = 0; row < kRowsOfA; ++row) {
      float& sum =
          v[0][thread_of(row, col % 8 / 2) * n / 2 + col / 8 * 4 + row % 16 / 8 * 2 + col % 2];
      sum = MmaStep(v.cores, kFactor, sum, std::span(a).subspan(row * kDepth, kDepth), b);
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

// Only operands of 16 bits may lie along m or n. CUTLASS too calls the form with a in registers
// `rs`.
template <Factor kFactor, bool kAlongN = false, bool kAlongM = false>
Instruction Wgmma(int n, bool a_in_registers) {
  constexpr int kDepth = kMmaWords * PerWord(kFactor);
  const auto tile = [](int width, bool along_k) {
    return along_k ? Tile(kFactor, width, 4 * kDepth, width, 2)
                   : Tile(kFactor, 4 * kDepth, width, kDepth, width / 8);
  };
  OperandSpec a = tile(kRowsOfA, !kAlongM);
  OperandSpec b = tile(n, !kAlongN);
  if (kAlongM) a.fragment = a.fragment->Transposed();
  if (!kAlongN) b.fragment = b.fragment->Transposed();
  const OperandSpec advance{OperandKind::kIndex};
  std::vector<OperandSpec> operands = {Registers(Access::kUpdate, n / 2), a, advance};
  if (a_in_registers) operands = {operands[0], Registers(Access::kRead, 4 * PerWord(kFactor))};
  operands.insert(operands.end(), {b, advance, {OperandKind::kGuard}});

  const std::string name =
      absl::StrCat("wgmma.m64n", n, "k", kDepth, ".", Keyword(kFactor), kAlongM ? ".transa" : "",
                   kAlongN ? ".trans" : "", a_in_registers ? ".rs" : "");
  const std::string function = absl::StrReplaceAll(name, {{".", "_"}});
  const auto descriptor = [](bool turned) { return turned ? "descriptor<true>" : "descriptor"; };
  return ForHopper(
      {.name = name,
       .effect = Effect::kMatmul,
       .threads = kWarpGroupSize,
       .operands = operands,
       .meaning = WgmmaMeaning<kFactor, kAlongN, kAlongM>,
       .call = a_in_registers
                   ? absl::StrCat(function, "(&$0, &$1, ", descriptor(kAlongN), "(&$2, $3), $4);")
                   : absl::StrCat(function, "(&$0, ", descriptor(kAlongM), "(&$1, $2), ",
                                  descriptor(kAlongN), "(&$3, $4), $5);"),
       .support = {kSharedAddress, kDescriptor, a_in_registers ? kWordAt : "",
                   WgmmaFunction(function, kFactor, n, kAlongM, kAlongN, a_in_registers)},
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
    for (const bool rs : {false, true}) {
      section.insert(section.end(),
                     {Wgmma<kTf32>(n, rs), Wgmma<kF16>(n, rs), Wgmma<kF16, true>(n, rs),
                      Wgmma<kBf16>(n, rs), Wgmma<kBf16, true>(n, rs), Wgmma<kS8>(n, rs)});
    }
    section.insert(section.end(),
                   {Wgmma<kF16, false, true>(n, false), Wgmma<kF16, true, true>(n, false),
                    Wgmma<kBf16, false, true>(n, false), Wgmma<kBf16, true, true>(n, false)});
  }
  return section;
}

}  // namespace lora::ir::sections
