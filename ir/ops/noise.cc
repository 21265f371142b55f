// Whether a row of a, or a column of b, is noise. docs/accuracy.md gives the reasons.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "ir/numerics/words.h"
#include "ir/ops/rows.h"

namespace lora::ir::rows {

const char kProfile[] =
    R"(// A profile has a line's norm, rounded up, in its high half, and so reads as that norm.
__device__ __forceinline__ float profile(float norm, float inflation) {
  return __uint_as_float(__byte_perm(__float_as_uint(inflation), __float_as_uint(1.01f * norm), 0x7632));
}

__device__ __forceinline__ float inflation_of(float profile) {
  return __uint_as_float(__float_as_uint(profile) << 16);
})";

namespace {

constexpr char kCoins[] =
    R"(// Bits that are fair coins in noise: the sign, its agreement with each of the last seven, and a hash
// of the magnitude's leading bits. Zeros do not round, and toss none: their hash is zero.
__device__ __forceinline__ float coins(float x, float signs) {
  const auto mix = [](uint64_t wide) { return unsigned(wide >> 32) ^ unsigned(wide); };
  const unsigned hash = mix(mix((__float_as_uint(x) & 0x7ffffe00) * 0x9e3779b1ull) * 0x85ebca6bull);
  const unsigned agreement = __float_as_uint(signs) << 1 ^ __float_as_int(x) >> 31;
  return __uint_as_float(__byte_perm(x == 0 ? 0 : agreement, hash, 0x7650));
})";

constexpr char kPushSign[] = R"(__device__ __forceinline__ float push_sign(float signs, float x) {
  return x == 0 ? signs : __uint_as_float(__funnelshift_l(__float_as_uint(x), __float_as_uint(signs), 1));
})";

constexpr char kTally[] = R"(// Adds to several counters that share a word.
__device__ __forceinline__ float tally(float counters, float word, int shift, int place, unsigned mask) {
  return __uint_as_float(__float_as_uint(counters) + ((__float_as_uint(word) >> shift & mask) << place));
})";

constexpr char kLogic[] = R"(// A function of three words, bit by bit.
template <int kTruthTable>
__device__ __forceinline__ float logic(float a, float b, float c) {
  asm("lop3.b32 %0, %0, %1, %2, %3;" : "+f"(a) : "f"(b), "f"(c), "n"(kTruthTable));
  return a;
})";

constexpr char kImbalance[] = R"(// The square of heads less tails.
__device__ __forceinline__ float imbalance(float counters, float tosses, int shift) {
  const float lead = 2.0f * (__float_as_uint(counters) >> shift & 0xffff) - tosses;
  return lead * lead;
})";

constexpr char kInflation[] =
    R"(// By how much equal magnitudes may widen a line's rounding errors. 2^20 if it is not noise.
__device__ __forceinline__ float inflation(float tosses, float sum, float squares, float signs,
                                           float hashes) {
  if (tosses == 0) return 1;
  if (!(tosses < 65536 && signs <= 46 * tosses && sum * sum <= 30 * squares)) return 0x1p20f;
  const float repeats = hashes / (24 * tosses);
  return fmaxf(1, fminf(repeats, 2 * root(repeats)));
})";

uint32_t Bits(float word) { return std::bit_cast<uint32_t>(word); }

void Coins(OperandValues v) {
  const auto mix = [](uint64_t wide) { return static_cast<uint32_t>(wide >> 32 ^ wide); };
  const float x = v[1][0];
  const uint32_t hash = mix(mix((Bits(x) & 0x7ffffe00) * 0x9e3779b1ULL) * 0x85ebca6bULL);
  const uint32_t agreement = Bits(v[2][0]) << 1 ^ (std::signbit(x) ? 0xff : 0);
  v[0][0] = x == 0 ? 0 : std::bit_cast<float>((hash & ~0xffU) | (agreement & 0xff));
}

void PushSign(OperandValues v) {
  const float x = v[2][0];
  v[0][0] = x == 0 ? v[1][0] : std::bit_cast<float>(Bits(v[1][0]) << 1 | Bits(x) >> 31);
}

// Counters of `kWidth` bits take the fields that `kMask` picks from the shifted word, times a power
// of two.
template <int kWidth, uint32_t kMask>
Instruction Tally() {
  const auto meaning = [](OperandValues v) {
    const uint32_t fields = Bits(v[2][0]) >> static_cast<int>(v[3][0]) & kMask;
    v[0][0] = std::bit_cast<float>(Bits(v[1][0]) + (fields << static_cast<int>(v[4][0])));
  };
  return Elementwise({absl::StrCat("tally.", kWidth),
                      2,
                      2,
                      meaning,
                      absl::StrFormat("$0 = tally($1, $2, $3, $4, 0x%08x);", kMask),
                      {kTally}});
}

void Parity(OperandValues v) {
  v[0][0] = std::bit_cast<float>(Bits(v[1][0]) ^ Bits(v[2][0]) ^ Bits(v[3][0]));
}

void Majority(OperandValues v) {
  const uint32_t a = Bits(v[1][0]);
  const uint32_t b = Bits(v[2][0]);
  v[0][0] = std::bit_cast<float>((a & b) | ((a | b) & Bits(v[3][0])));
}

void AddImbalance(OperandValues v) {
  const auto heads = static_cast<float>(Bits(v[2][0]) >> static_cast<int>(v[4][0]) & 0xffff);
  const float lead = 2 * heads - v[3][0];
  v[0][0] = v[1][0] + lead * lead;
}

void Inflation(OperandValues v) {
  const float tosses = v[1][0];
  const bool noise = tosses < 65536 && v[4][0] <= 46 * tosses && v[2][0] * v[2][0] <= 30 * v[3][0];
  const float repeats = v[5][0] / (24 * tosses);
  const float widening = std::max(1.0f, std::min(repeats, 2 * std::sqrt(repeats)));
  v[0][0] = tosses == 0 ? 1 : noise ? widening : kNotNoise;
}

}  // namespace

std::vector<Instruction> Noise() {
  return {
      Elementwise({"coins", 2, 0, Coins, "$0 = coins($1, $2);", {kCoins}}),
      Elementwise({"push.sign", 2, 0, PushSign, "$0 = push_sign($1, $2);", {kPushSign}}),
      Elementwise({"count.nonzero", 2, 0,
                   [](OperandValues v) { v[0][0] = v[1][0] + (v[2][0] != 0 ? 1.0f : 0.0f); },
                   "$0 = $1 + ($2 != 0);"}),
      Elementwise({"parity", 3, 0, Parity, "$0 = logic<0x96>($1, $2, $3);", {kLogic}}),
      Elementwise({"majority", 3, 0, Majority, "$0 = logic<0xe8>($1, $2, $3);", {kLogic}}),
      Tally<8, 0x01010101>(),
      Tally<16, 0x00ff00ff>(),
      Elementwise(
          {"add.imbalance", 3, 1, AddImbalance, "$0 = $1 + imbalance($2, $3, $4);", {kImbalance}}),
      Elementwise({"inflation",
                   5,
                   0,
                   Inflation,
                   "$0 = inflation($1, $2, $3, $4, $5);",
                   {kRoot, kInflation}}),
      // Squares that underflowed must not hide a line's size.
      Elementwise({"norm",
                   1,
                   0,
                   [](OperandValues v) { v[0][0] = std::sqrt(v[1][0] + 0x1p-110f); },
                   "$0 = root($1 + 0x1p-110f);",
                   {kRoot}}),
      Elementwise({"profile",
                   2,
                   0,
                   [](OperandValues v) { v[0][0] = Profile(v[1][0], v[2][0]); },
                   "$0 = profile($1, $2);",
                   {kProfile}}),
  };
}

}  // namespace lora::ir::rows
