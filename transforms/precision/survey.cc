#include "transforms/precision/survey.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/numerics/arithmetic.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/noise.h"
#include "transforms/precision/packing.h"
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

// A part counts its coins in bytes, which limits the rounds. Each further span of a line adds
// parts.
constexpr int kRound = 8;
constexpr int kMostRounds = 31;
constexpr int kSpan = kParts * kRound * kMostRounds;

// A part's words: those that hold its counters, and then these sums over its elements. The last two
// serve only the test for density.
constexpr int kCounterWords = 8;
enum Moment { kTosses, kSum, kSquares, kFourths, kStrong, kFine };
constexpr std::array kMoments = {"tosses", "sum", "squares", "fourths", "strong", "fine"};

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
               std::array<ir::Buffer, 2> line_max, std::optional<ir::Arithmetic> rounding,
               std::optional<EarlyPack> pack)
    : program_(program),
      prefix_(std::move(prefix)),
      operands_{gemm.a, gemm.b},
      line_max_(std::move(line_max)),
      rounding_(rounding),
      pack_(std::move(pack)),
      words_(kCounterWords + (rounding ? kFine : kFourths) + 1),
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
  tallies_ = scratch("tallies", ir::Layout::RowMajor(parts_ * words_, lines_));
  totals_ = scratch("totals", ir::Layout::RowMajor(3 * kCounterWords, lines_));
  profiles_ = scratch("profiles", ir::Layout::Strided(same, {lines_, 1}));
  tails_ = scratch("tails", profiles_.layout);
  sums_ = scratch("sums", profiles_.layout);
  const ir::Layout strips{{{{same}, {{kCell, 0}, {ir::CeilDiv(cols, kCell), 1}}}}};
  strip_tops_ = {scratch("strip_max", strips), scratch("strip_norm", strips),
                 scratch("strip_inflation", strips), scratch("strip_tails", strips)};
  if (rounding) {
    inverses_ = {scratch("row_inverse", line_max_[kRows].layout),
                 scratch("col_inverse", line_max_[kCols].layout)};
  }
}

std::vector<ir::Buffer> Survey::Cleared() const {
  std::vector<ir::Buffer> buffers = inverses_;
  const auto& [greatest, norm, inflation, four_norm] = strip_tops_;
  buffers.insert(buffers.end(), {greatest, norm, inflation, four_norm});
  return buffers;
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

View Survey::Tails(int set, ir::Range lines, const Expr& across) const {
  View view = Profiles(set, std::move(lines), across);
  view.buffer = tails_.name;
  return view;
}

Scalar Survey::SampleFits(const Expr& across) const {
  const auto fits = [&](int operand) {
    const auto of = [&](const ir::Buffer& buffer) {
      return View{.buffer = buffer.name,
                  .ranges = {Sampled(operand), {0, across}},
                  .transposed = operand == kCols};
    };
    return FitsHalves(of(line_max_[operand]), of(inverses_[operand]));
  };
  return fits(kRows) && fits(kCols);
}

View Survey::SampleSums(const Expr& across) const {
  View view = Profiles(kSamples, {0, samples()}, across);
  view.buffer = sums_.name;
  return view;
}

View Survey::Elements(int operand, const ir::Range& lines, const Expr& index, int ahead) const {
  return {.buffer = operands_[operand].buffer,
          .ranges = {{{index * parts_ * 2 + ahead, parts_, depth_, 2 * kParts, kParts}, lines}},
          .transposed = operands_[operand].transposed != (operand == kRows)};
}

ir::Step Survey::Scan(int set) const {
  const bool sampled = set == kSamples;
  ElementwiseStep scan(program_, prefix_ + std::array{"scan_a", "scan_b", "sample"}[set],
                       {parts_, counts_[set]});
  std::vector<View> words;
  words.reserve(words_);
  for (int i = 0; i < words_; ++i) {
    words.push_back(
        scan.Let(i < kCounterWords ? absl::StrCat("bytes", i) : kMoments[i - kCounterWords], 0));
  }
  const auto moment = [&](Moment which) { return words[kCounterWords + which]; };
  const auto add = [&](Moment which, const Scalar& x) {
    scan.Set(moment(which), moment(which) + x);
  };
  const View signs = scan.Let("signs", 0);
  const View greatest = sampled ? View{} : scan.Let("line_max", 0);
  const View inverse = sampled || !rounding_ ? View{} : scan.Let("inverse", 0);

  const auto load = [&](const Expr& index, int ahead) {
    if (!sampled) return scan.Let("x", Elements(set, {0, counts_[set]}, index, ahead));
    return scan.Let("x", Elements(kRows, Sampled(kRows), index, ahead) *
                             Elements(kCols, Sampled(kCols), index, ahead));
  };
  // A hash stands for the signs before the first. Zeros would make the first tosses' coins agree.
  scan.Set(signs, FromBits(Hash(load(0, 0)) >> 8));
  const Expr rounds = (depth_ - 1) / (parts_ * kRound) + 1;
  // Carry-save adders count all 32 coins at once, so only one word a round is taken apart.
  const View ones = scan.Let("ones", 0);
  const View twos = scan.Let("twos", 0);
  const View fours = scan.Let("fours", 0);
  const bool packs = pack_ && !sampled;
  const View guess = packs ? pack_->Guess(scan, set) : View{};
  const auto toss = [&](const View& x) {
    View coins = scan.Let("tossed", Coins(x, signs));
    scan.Set(signs, PushSign(signs, x));
    add(kTosses, ToFloat(NotEqual(x, 0)));
    add(kSum, x);
    const View square = scan.Let("square", x * x);
    add(kSquares, square);
    if (sampled) return coins;
    scan.Set(moment(kFourths), Fma(square, square, moment(kFourths)));
    scan.Set(greatest, Combine(ir::Combiner::kAbsMax, greatest, x));
    if (rounding_) {
      scan.Set(inverse, Max(inverse, Select(Equal(x, 0), 0, ApproxDiv(1, Abs(x)))));
      add(kStrong, ToFloat(IsStrong(x, greatest)));
      add(kFine, ToFloat(IsFine(Rounded(x, *rounding_))));
    }
    return coins;
  };
  const auto add_pair = [&](const View& digit, const View& a, const View& b) {
    const Scalar both = Named("both", Bits(a) & Bits(b));
    View carry =
        scan.Let("carry", FromBits(both | (Named("either", Bits(a) | Bits(b)) & Bits(digit))));
    scan.Set(digit, FromBits(Bits(digit) ^ Bits(a) ^ Bits(b)));
    return carry;
  };
  // Of two such additions, at most one carries.
  const auto add_one = [&](const View& digit, const View& a, const View& carry) {
    scan.Set(carry, FromBits(Bits(carry) | (Bits(digit) & Bits(a))));
    scan.Set(digit, FromBits(Bits(digit) ^ Bits(a)));
  };
  const auto count = [&](const View& coins, int place) {
    for (int i = 0; i < kCounterWords; ++i)
      scan.Add(Tally(words[i], Fields(coins, i, 0x01010101) << place));
  };
  scan.For({"round", rounds, LoopKind::kSerial, 2}, [&](const Expr& round) {
    const View eights = scan.Let("eights", 0);
    scan.For({"half", 2, LoopKind::kUnrolled}, [&](const Expr& half) {
      const View carry = scan.Let("carried", 0);
      scan.For({"pair", 2, LoopKind::kUnrolled}, [&](const Expr& pair) {
        const Expr index = round * (kRound / 2) + half * 2 + pair;
        const View x = load(index, 0);
        const View y = load(index, kParts);
        if (packs) pack_->Pack(scan, set, index, {x, y}, guess);
        const View first = toss(x);
        add_one(twos, add_pair(ones, first, toss(y)), carry);
      });
      add_one(fours, carry, eights);
    });
    count(eights, 3);
    if (sampled || !rounding_) return;
    // One element speaks for its round.
    std::vector<Scalar> block;
    block.reserve(ir::kAmpereCores.block_words);
    for (int ahead = 0; ahead < ir::kAmpereCores.block_words; ++ahead)
      block.push_back(
          Rounded(Elements(set, {0, counts_[set]}, round * (kRound / 2), ahead), *rounding_));
    add(kStrong, Select(HasTwin(block), -kRound, 0));
  });
  count(ones, 0);
  count(twos, 1);
  count(fours, 2);

  const auto raise = [&](const ir::Buffer& buffer, const View& value) {
    View lines = Over(buffer, scan.shape());
    lines.transposed = set == kRows;
    scan.Add(AbsMax(lines, value));
  };
  if (packs) pack_->Report(scan, set, guess, greatest);
  if (!sampled) raise(line_max_[set], greatest);
  if (!sampled && rounding_) raise(inverses_[set], inverse);
  for (int i = 0; i < std::ssize(words); ++i) {
    const ir::Range of_each_part{.origin = i, .extent = parts_, .step = words_};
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
                  {{{part * words_ + first, kCounterWords, (part + 1) * words_}, {0, lines_}}}};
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
  const auto moment = [&](Moment which) {
    return total(kMoments[which], 2 * kCounterWords + which);
  };
  const View tosses = moment(kTosses);
  const View sum = moment(kSum);
  const View squares = moment(kSquares);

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

  // Powers that underflowed must not hide a line's size.
  const View norm = top.Let("line_norm", ApproxSqrt(squares + 0x1p-110f));
  const View four_norm = top.Let("four_norm", ApproxSqrt(ApproxSqrt(moment(kFourths) + 0x1p-110f)));
  Scalar drift = 1;
  if (rounding_) {
    const View strong = moment(kStrong);
    drift = Select(IsDense(Float(depth_), strong, moment(kFine), norm, four_norm), 1, kNotDense);
  }
  const View inflation = top.Let("line_inflation", Inflation(tosses, sum, squares, signs, hashes));
  // These buffers repeat their one row, and a tile that overhangs it must not write there.
  const auto row_of = [&](const ir::Buffer& buffer, const std::optional<Expr>& limit = {}) {
    return View{buffer.name, {{{0, 1, 1}, {0, lines_, limit}}}};
  };
  const auto columns = [&](const ir::Buffer& buffer) { return row_of(buffer, counts_[kCols]); };
  const View greatest = top.Let("line_max", columns(line_max_[kCols]));
  top.Add(AbsMax(columns(strip_tops_.greatest), greatest));
  top.Add(AbsMax(columns(strip_tops_.norm), norm));
  top.Add(AbsMax(columns(strip_tops_.inflation), inflation));
  top.Add(AbsMax(columns(strip_tops_.four_norm), four_norm));
  top.Set(row_of(sums_), sum);
  top.Set(row_of(profiles_), Profile(norm, inflation));
  top.Set(row_of(tails_), Profile(four_norm, drift));
  return top.Finish();
}

}  // namespace lora::transforms
