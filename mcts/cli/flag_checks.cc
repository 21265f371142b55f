// Which flags may be given together. flags.cc checks each by itself.

#include <array>

#include "absl/strings/str_split.h"
#include "ir/status.h"
#include "mcts/cli/flags.h"
#include "mcts/store/merit.h"

namespace lora::mcts {
namespace {

constexpr int64_t kMostLayerElements = 1 << 30;  // In one matrix.

// No flag on the left can go with another on the right.
constexpr std::pair<const char*, const char*> kConflicts[] = {
    // These write no file of CUDA.
    {"examples serve study",
     "apply cold-start dump-ir dump-tree examples from out replay report serve subspace "
     "warm-start"},
    {"study", "backup no-priors reward strategy"},
    {"replay", "apply budget dump-ir dump-tree from sizes subspace"},
    // These do not search.
    {"examples serve", "budget trials"},
    {"apply report", "budget dump-tree from trials"},
    {"report", "apply dump-ir"},
    {"dump-ir", "dump-tree"},
    {"warm-start", "cold-start"}};

absl::Status CheckLayer(const Flags& flags) {
  const ir::Layer& layer = *flags.layer;
  if (flags.given.contains("program"))
    return Invalid("--program cannot go with the flags of a layer");
  if (layer.in_features == 0 || layer.out_features == 0) {
    return Invalid("a layer needs --in-features and --out-features");
  }
  std::array sizes = {layer.in_features, layer.out_features, layer.greatest_tokens, layer.rank};
  std::ranges::sort(sizes);
  if (sizes[2] * sizes[3] > kMostLayerElements) {
    return Invalid("a matrix of ", sizes[2], " x ", sizes[3], " has over 2^30 elements");
  }
  if (!flags.sizes.empty()) return Invalid("a layer takes --tokens, not --sizes");
  return Require(flags.mode != profiler::MathMode::kTf32 || !ir::Is16Bit(layer.type),
                 "--mode tf32 needs --dtype fp32");
}

absl::Status CheckAdapter(const Flags& flags) {
  using enum ir::AdapterPart;
  const bool is_skinny = flags.adapter == kProject || flags.adapter == kGradient;
  if (flags.dropout && !is_skinny && flags.adapter != kMain && flags.adapter != kUp) {
    return Invalid("--dropout needs --adapter main, project, gradient or up");
  }
  if (flags.float32_adapters && !is_skinny) {
    return Invalid("--float32-adapters needs --adapter project or gradient");
  }
  if (!flags.adapter || (flags.adapter == kMain && !flags.dropout)) return absl::OkStatus();
  if (flags.measure || flags.traces.empty()) {
    return Invalid("this --adapter has no reference, so it needs --apply, without --measure");
  }
  return Require(ir::Is16Bit(flags.layer->type), "this --adapter needs a 16-bit --dtype");
}

absl::Status CheckProblem(const Flags& flags) {
  const bool is_milestone = flags.rules.reward == RewardKind::kMilestone;
  const bool has_bar = !flags.rules.compiled_speedups.empty();
  if (has_bar && !is_milestone) return Invalid("--compiled-speedup needs --reward milestone");
  // Only the LoRA operator has a Python twin for torch.compile to time.
  if (is_milestone && !has_bar && (flags.layer || !IdOf(flags.problem).empty())) {
    return Invalid("for this problem, --reward milestone needs --compiled-speedup");
  }
  if (flags.exact && (flags.rtol || flags.atol)) {
    return Invalid(flags.rtol ? "--rtol" : "--atol", " cannot go with --accuracy exact");
  }
  if (!flags.layer && flags.problem.FollowsReference()) return absl::OkStatus();
  if (flags.exact || flags.rtol || flags.atol) {
    return Invalid(
        "this problem's accuracy is a bound on its error, so it takes no --accuracy exact, --rtol "
        "or --atol");
  }
  const bool makes_file = flags.out || !(flags.measure || flags.dump_ir);
  return Require(flags.traces.size() <= 1 || !makes_file,
                 "this problem's file holds one plan, so it is made from one trace");
}

// An empty trace is most often a shell variable that was not set.
absl::Status CheckEmptyTraces(const Flags& flags) {
  std::error_code absent;
  if (!flags.out || file_size(*flags.out, absent) == 0 || absent) return absl::OkStatus();
  for (const GivenTrace& trace : flags.traces) {
    if (!trace.moves.empty()) continue;
    return trace.Locate(Invalid("--apply has an empty trace, which would leave ",
                                flags.out->string(),
                                " untuned; if that is meant, name a new file"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTogether(const Flags& flags) {
  for (const auto& [some, others] : kConflicts) {
    for (const absl::string_view one : absl::StrSplit(some, ' ')) {
      for (const absl::string_view other : absl::StrSplit(others, ' ')) {
        if (one != other && flags.given.contains(std::string(one)) &&
            flags.given.contains(std::string(other)))
          return Invalid("--", other, " cannot go with --", one);
      }
    }
  }
  if (flags.measure && flags.traces.empty()) return Invalid("--measure needs --apply");
  if (flags.seeds && flags.replay.empty() && !flags.study)
    return Invalid("--seeds needs --replay or --study");
  if (flags.study && flags.rules.counters == CounterUse::kAll)
    return Invalid("--counters all cannot go with --study");
  if (flags.layer) LORA_RETURN_IF_ERROR(CheckLayer(flags));
  LORA_RETURN_IF_ERROR(CheckAdapter(flags));
  LORA_RETURN_IF_ERROR(CheckProblem(flags));
  return CheckEmptyTraces(flags);
}

}  // namespace lora::mcts
