#include "transforms/precision/survey.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/noise.h"
#include "transforms/support/edit.h"
#include "transforms/support/elementwise_step.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::LoopKind;
using ir::Scalar;
using ir::View;

// A part takes every 32nd element of its span. It counts its coins in bytes, which limits the
// rounds.
constexpr int kParts = 32;
constexpr int kRound = 8;
constexpr int kMostRounds = 31;
constexpr int kSpan = kParts * kRound * kMostRounds;

// A part's words: those that hold its counters, and then the number, sum and squares of its
// elements that are not zero.
constexpr int kCounterWords = 8;
constexpr std::array kMoments = {"tosses", "sum", "squares"};
constexpr int kWords = kCounterWords + kMoments.size();

// Runs of sampled columns fill a sector, and so read no more than they use. The first half of each
// meets the diagonal. The distance is no power of two, which patterns of rows could hide in.
constexpr int kSampleRun = 8;
constexpr int kSampleDistance = 264;

Scalar Fields(const Scalar& word, int shift, unsigned mask) {
  return (shift == 0 ? Bits(word) : Bits(word) >> shift) & mask;
}

// Adds to several counters that share a word.
ir::Map Tally(const View& counters, const Scalar& fields) {
  return MapOf(counters, FromBits(Bits(counters) + fields));
}

}  // namespace

Survey::Survey(ir::Program& program, std::string prefix, const ir::Matmul& gemm,
               std::array<ir::Buffer, 2> line_max)
    : program_(program),
      prefix_(std::move(prefix)),
      operands_{gemm.a, gemm.b},
      line_max_(std::move(line_max)),
      depth_(gemm.a.ranges[kCols].extent),
      parts_(ir::CeilDiv(depth_, kSpan) * kParts) {
  const auto [rows, cols] = ShapeOf(gemm.out);
  counts_ = {rows, cols, ir::CeilDiv(ir::Min(rows, cols), kSampleDistance) * kSampleRun};
  // The columns come first, so that a limit singles them out.
  firsts_ = {cols, 0, cols + rows};
  lines_ = firsts_[kSamples] + samples();

  const auto scratch = [&](const char* name, ir::Layout layout) {
    return DeclareScratch(program, prefix_ + name, std::move(layout));
  };
  const ir::Mode same{1, 0};
  tallies_ = scratch("tallies", ir::Layout::RowMajor(parts_ * kWords, lines_));
  totals_ = scratch("totals", ir::Layout::RowMajor(3 * kCounterWords, lines_));
  profiles_ = scratch("profiles", ir::Layout::Strided(same, {lines_, 1}));
  sums_ = scratch("sums", profiles_.layout);
  const ir::Layout strips{{{{same}, {{kCell, 0}, {ir::CeilDiv(cols, kCell), 1}}}}};
  strip_tops_ = {scratch("strip_max", strips), scratch("strip_norm", strips),
                 scratch("strip_inflation", strips)};
}

std::vector<ir::Step> Survey::Steps() const {
  return {Scan(kRows), Scan(kCols), Scan(kSamples), Fold(), Top()};
}

ir::Range Survey::Sampled(int operand) const {
  const int share = operand == kRows ? 2 : 1;
  return {0, samples(), counts_[operand], kSampleDistance / share, kSampleRun / share};
}

View Survey::Profiles(int set, ir::Range lines, const Expr& across) const {
  lines.origin = firsts_[set] + lines.origin;
  lines.limit = firsts_[set] + counts_[set];
  return {.buffer = profiles_.name, .ranges = {lines, {0, across}}, .transposed = true};
}

View Survey::SampleSums(const Expr& across) const {
  View view = Profiles(kSamples, {0, samples()}, across);
  view.buffer = sums_.name;
  return view;
}

View Survey::Elements(int operand, const ir::Range& lines, const Expr& index) const {
  return {.buffer = operands_[operand].buffer,
          .ranges = {{{index * kParts, parts_, depth_, kSpan, kParts}, lines}},
          .transposed = operands_[operand].transposed != (operand == kRows)};
}

ir::Step Survey::Scan(int set) const {
  const bool sampled = set == kSamples;
  ElementwiseStep scan(program_, prefix_ + std::array{"scan_a", "scan_b", "sample"}[set],
                       {parts_, counts_[set]});
  std::vector<View> words;
  words.reserve(kWords);
  for (int i = 0; i < kCounterWords; ++i) words.push_back(scan.Let(absl::StrCat("bytes", i), 0));
  for (const char* name : kMoments) words.push_back(scan.Let(name, 0));
  const View& tosses = words[kCounterWords];
  const View& sum = words[kCounterWords + 1];
  const View& squares = words[kCounterWords + 2];
  const View signs = scan.Let("signs", 0);
  const View greatest = sampled ? View{} : scan.Let("line_max", 0);

  const auto load = [&](const Expr& index) {
    if (!sampled) return scan.Let("x", Elements(set, {0, counts_[set]}, index));
    return scan.Let(
        "x", Elements(kRows, Sampled(kRows), index) * Elements(kCols, Sampled(kCols), index));
  };
  // A hash stands for the signs before the first. Zeros would make the first tosses' coins agree.
  scan.Set(signs, FromBits(Hash(load(0)) >> 8));
  const Expr rounds = ir::Min(ir::CeilDiv(depth_, kParts * kRound), kMostRounds);
  // Carry-save adders count all 32 coins at once, so only one word a round is taken apart.
  const View ones = scan.Let("ones", 0);
  const View twos = scan.Let("twos", 0);
  const View fours = scan.Let("fours", 0);
  const auto toss = [&](const Expr& index) {
    const View x = load(index);
    View coins = scan.Let("tossed", Coins(x, signs));
    scan.Set(signs, PushSign(signs, x));
    scan.Set(tosses, tosses + ToFloat(NotEqual(x, 0)));
    scan.Set(sum, sum + x);
    scan.Set(squares, Fma(x, x, squares));
    if (!sampled) scan.Set(greatest, Combine(ir::Combiner::kAbsMax, greatest, x));
    return coins;
  };
  const auto add_pair = [&](const View& digit, const View& a, const View& b) {
    const Scalar both = Named("both", Bits(a) & Bits(b));
    View carry =
        scan.Let("carry", FromBits(both | (Named("either", Bits(a) | Bits(b)) & Bits(digit))));
    scan.Set(digit, FromBits(Bits(digit) ^ Bits(a) ^ Bits(b)));
    return carry;
  };
  const auto count = [&](const View& coins, int place) {
    for (int i = 0; i < kCounterWords; ++i)
      scan.Add(Tally(words[i], Fields(coins, i, 0x01010101) << place));
  };
  scan.For({"round", rounds, LoopKind::kSerial, 2}, [&](const Expr& round) {
    const View eights = scan.Let("eights", 0);
    scan.For({"half", 2, LoopKind::kUnrolled}, [&](const Expr& half) {
      const auto pair = [&](int i) {
        const View first = toss(round * kRound + half * 4 + i);
        return add_pair(ones, first, toss(round * kRound + half * 4 + i + 1));
      };
      const View first = pair(0);
      const View carry = add_pair(twos, first, pair(2));
      // Of a round's two carries, at most one goes on.
      scan.Set(eights, FromBits(Bits(eights) | (Bits(fours) & Bits(carry))));
      scan.Set(fours, FromBits(Bits(fours) ^ Bits(carry)));
    });
    count(eights, 3);
  });
  count(ones, 0);
  count(twos, 1);
  count(fours, 2);

  if (!sampled) {
    View line_max = Over(line_max_[set], scan.shape());
    line_max.transposed = set == kRows;
    scan.Add(AbsMax(line_max, greatest));
  }
  for (int i = 0; i < std::ssize(words); ++i) {
    const ir::Range of_each_part{.origin = i, .extent = parts_, .step = kWords};
    scan.Set({tallies_.name, {{of_each_part, {firsts_[set], counts_[set]}}}}, words[i]);
  }
  return scan.Finish();
}

// A thread takes one word of counters of a line, and one of its moments if there is one left.
ir::Step Survey::Fold() const {
  ElementwiseStep fold(program_, prefix_ + "fold", {kCounterWords, lines_});
  const View even = fold.Let("even", 0);
  const View odd = fold.Let("odd", 0);
  const View moment = fold.Let("moment", 0);
  fold.For({"part", parts_, LoopKind::kSerial, kParts}, [&](const Expr& part) {
    const auto tallied = [&](int first) {
      return View{tallies_.name,
                  {{{part * kWords + first, kCounterWords, (part + 1) * kWords}, {0, lines_}}}};
    };
    const View bytes = fold.Let("bytes", tallied(0));
    fold.Add(Tally(even, Fields(bytes, 0, 0x00ff00ff)));
    fold.Add(Tally(odd, Fields(bytes, 8, 0x00ff00ff)));
    fold.Set(moment, moment + tallied(kCounterWords));
  });
  int row = 0;
  for (const View& total : {even, odd, moment}) {
    fold.Set({totals_.name, {{{row, kCounterWords}, {0, lines_}}}}, total);
    row += kCounterWords;
  }
  return fold.Finish();
}

ir::Step Survey::Top() const {
  ElementwiseStep top(program_, prefix_ + "top", {1, lines_});
  const auto total = [&](const char* name, const Expr& row) {
    return top.Let(name, View{totals_.name, {{{row, 1}, {0, lines_}}}});
  };
  const View tosses = total("tosses", 2 * kCounterWords);
  const View sum = total("sum", 2 * kCounterWords + 1);
  const View squares = total("squares", 2 * kCounterWords + 2);

  // A word's first byte counts a coin of the signs, and the others count coins of the hashes.
  const View signs = top.Let("signs", 0);
  const View hashes = top.Let("hashes", 0);
  top.For({"word", kCounterWords, LoopKind::kUnrolled}, [&](const Expr& word) {
    const View even = total("even", word);
    const View odd = total("odd", word + kCounterWords);
    for (int byte = 0; byte < 4; ++byte) {
      const Scalar heads = ToFloat(Fields(byte % 2 == 0 ? even : odd, byte / 2 * 16, 0xffff));
      const Scalar lead = Named("lead", 2 * heads - tosses);
      const View& leads = byte == 0 ? signs : hashes;
      top.Set(leads, Fma(lead, lead, leads));
    }
  });

  // Squares that underflowed must not hide a line's size.
  const View norm = top.Let("line_norm", ApproxSqrt(squares + 0x1p-110f));
  const View inflation = top.Let("line_inflation", Inflation(tosses, sum, squares, signs, hashes));
  // These buffers repeat their one row, and a tile that overhangs it must not write there.
  const auto row_of = [&](const ir::Buffer& buffer, const std::optional<Expr>& limit = {}) {
    return View{buffer.name, {{{0, 1, 1}, {0, lines_, limit}}}};
  };
  const auto columns = [&](const ir::Buffer& buffer) { return row_of(buffer, counts_[kCols]); };
  const View greatest = top.Let("line_max", columns(line_max_[kCols]));
  const std::array values = {greatest, norm, inflation};
  for (size_t i = 0; i < values.size(); ++i) {
    top.Add(AbsMax(columns(strip_tops_[i]), values[i]));
  }
  top.Set(row_of(sums_), sum);
  top.Set(row_of(profiles_), Profile(norm, inflation));
  return top.Finish();
}

}  // namespace lora::transforms
