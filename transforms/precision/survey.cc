#include "transforms/precision/survey.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transforms/support/edit.h"
#include "transforms/support/elementwise_step.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::LoopKind;
using ir::View;

// A part takes every 32nd element of its span. Its coins go to counters of 4 bits for a round, and
// then to counters of 8, which limits the rounds.
constexpr int kParts = 32;
constexpr int kRound = 8;
constexpr int kMostRounds = 31;
constexpr int kSpan = kParts * kRound * kMostRounds;

// A part's words: those that hold its counters, and then the number, sum and squares of its
// elements that are not zero.
constexpr int kCounterWords = 8;
constexpr std::array kMoments = {"tosses", "sum", "squares"};

// Runs of sampled columns fill a sector, and so read no more than they use. The first half of each
// meets the diagonal. The distance is no power of two, which patterns of rows could hide in.
constexpr int kSampleRun = 8;
constexpr int kSampleDistance = 264;

}  // namespace

Survey::Survey(ir::Program& program, std::string prefix, const ir::Matmul& product,
               std::array<ir::Buffer, 2> line_max)
    : program_(program),
      prefix_(std::move(prefix)),
      operands_{product.a, product.b},
      line_max_(std::move(line_max)),
      depth_(product.a.ranges[kCols].extent),
      parts_(ir::CeilDiv(depth_, kSpan) * kParts) {
  const auto [rows, cols] = ShapeOf(product.out);
  counts_ = {rows, cols, ir::CeilDiv(ir::Min(rows, cols), kSampleDistance) * kSampleRun};
  // The columns come first, so that a limit singles them out.
  firsts_ = {cols, 0, cols + rows};
  lines_ = firsts_[kSamples] + samples();

  const auto scratch = [&](const char* name, ir::Layout layout) {
    return DeclareScratch(program, prefix_ + name, std::move(layout));
  };
  const ir::Mode same{1, 0};
  tallies_ =
      scratch("tallies", ir::Layout::RowMajor(parts_ * (kCounterWords + kMoments.size()), lines_));
  profiles_ = scratch("profiles", ir::Layout::Strided(same, {lines_, 1}));
  sums_ = scratch("sums", profiles_.layout);
  const ir::Layout strips{{{{same}, {{kCell, 0}, {ir::CeilDiv(cols, kCell), 1}}}}};
  strip_tops_ = {scratch("strip_max", strips), scratch("strip_norm", strips),
                 scratch("strip_inflation", strips)};
}

std::vector<ir::Step> Survey::Steps() const {
  return {Scan(kRows), Scan(kCols), Scan(kSamples), Top()};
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
  words.reserve(kCounterWords + kMoments.size());
  for (int i = 0; i < kCounterWords; ++i)
    words.push_back(scan.Let(absl::StrCat("bytes", i), "zero"));
  for (const char* name : kMoments) words.push_back(scan.Let(name, "zero"));
  const View& tosses = words[kCounterWords];
  const View& sum = words[kCounterWords + 1];
  const View& squares = words[kCounterWords + 2];
  const View signs = scan.Let("signs", "zero");
  const View greatest = sampled ? View{} : scan.Let("line_max", "zero");

  const auto load = [&](const Expr& index) {
    if (!sampled) return scan.Let("x", "copy", {Elements(set, {0, counts_[set]}, index)});
    return scan.Let(
        "x", "multiply",
        {Elements(kRows, Sampled(kRows), index), Elements(kCols, Sampled(kCols), index)});
  };
  // A hash stands for the signs before the first. Zeros would make the first tosses' coins agree.
  scan.Map("tally.16", signs, {signs, scan.Let("seed", "coins", {load(0), signs})}, {8});
  const Expr rounds = ir::Min(ir::CeilDiv(depth_, kParts * kRound), kMostRounds);
  // The few threads of the samples wait for memory, unless they have many loads in flight.
  scan.For({"round", rounds, LoopKind::kSerial, sampled ? 8 : 2}, [&](const Expr& round) {
    std::array<View, 4> nibbles;
    for (int i = 0; i < 4; ++i) nibbles[i] = scan.Let(absl::StrCat("nibbles", i), "zero");
    scan.For({"toss", kRound, LoopKind::kUnrolled}, [&](const Expr& toss) {
      const View x = load(round * kRound + toss);
      const View coins = scan.Let("tossed", "coins", {x, signs});
      for (int i = 0; i < 4; ++i) scan.Map("tally.4", nibbles[i], {nibbles[i], coins}, {i});
      scan.Map("push.sign", signs, {signs, x});
      scan.Map("count.nonzero", tosses, {tosses, x});
      scan.Map("add", sum, {sum, x});
      scan.Map("add.product", squares, {squares, x, x});
      if (!sampled) scan.Map("max.magnitude", greatest, {greatest, x});
    });
    for (int i = 0; i < kCounterWords; ++i) {
      scan.Map("tally.8", words[i], {words[i], nibbles[i % 4]}, {i / 4 * 4});
    }
  });

  if (!sampled) {
    View line_max = Over(line_max_[set], scan.shape());
    line_max.transposed = set == kRows;
    scan.Add(Reduce("copy", line_max, {greatest}));
  }
  for (int i = 0; i < std::ssize(words); ++i) {
    scan.Map("copy", {tallies_.name, {{{parts_ * i, parts_}, {firsts_[set], counts_[set]}}}},
             {words[i]});
  }
  return scan.Finish();
}

ir::Step Survey::Top() const {
  ElementwiseStep top(program_, prefix_ + "top", {1, lines_});
  const auto tallied = [&](const Expr& word, const Expr& part) {
    return View{tallies_.name, {{{word * parts_ + part, 1}, {0, lines_}}}};
  };
  const ir::For each_part{"part", parts_, LoopKind::kSerial, kParts};

  std::array<View, kMoments.size()> moments;
  for (size_t i = 0; i < moments.size(); ++i) moments[i] = top.Let(kMoments[i], "zero");
  top.For(each_part, [&](const Expr& part) {
    for (int i = 0; i < std::ssize(moments); ++i) {
      top.Map("add", moments[i], {moments[i], tallied(kCounterWords + i, part)});
    }
  });
  const View& tosses = moments[0];
  const View& sum = moments[1];
  const View& squares = moments[2];

  // A word's first byte counts a coin of the signs, and the others count coins of the hashes.
  const View signs = top.Let("signs", "zero");
  const View hashes = top.Let("hashes", "zero");
  top.For({"word", kCounterWords, LoopKind::kSerial, 4}, [&](const Expr& word) {
    const View even = top.Let("even", "zero");
    const View odd = top.Let("odd", "zero");
    top.For(each_part, [&](const Expr& part) {
      const View bytes = top.Let("bytes", "copy", {tallied(word, part)});
      top.Map("tally.16", even, {even, bytes}, {0});
      top.Map("tally.16", odd, {odd, bytes}, {8});
    });
    for (int byte = 0; byte < 4; ++byte) {
      const View& total = byte == 0 ? signs : hashes;
      top.Map("add.imbalance", total, {total, byte % 2 == 0 ? even : odd, tosses}, {byte / 2 * 16});
    }
  });

  const View norm = top.Let("line_norm", "norm", {squares});
  const View inflation =
      top.Let("line_inflation", "inflation", {tosses, sum, squares, signs, hashes});
  // These buffers repeat their one row, and a tile that overhangs it must not write there.
  const auto row_of = [&](const ir::Buffer& buffer, const std::optional<Expr>& limit = {}) {
    return View{buffer.name, {{{0, 1, 1}, {0, lines_, limit}}}};
  };
  const auto columns = [&](const ir::Buffer& buffer) { return row_of(buffer, counts_[kCols]); };
  const View greatest = top.Let("line_max", "copy", {columns(line_max_[kCols])});
  const std::array values = {greatest, norm, inflation};
  for (size_t i = 0; i < values.size(); ++i) {
    top.Add(Reduce("copy", columns(strip_tops_[i]), {values[i]}));
  }
  top.Map("copy", row_of(sums_), {sum});
  top.Map("profile", row_of(profiles_), {norm, inflation});
  return top.Finish();
}

}  // namespace lora::transforms
