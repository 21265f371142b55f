#include "mcts/cli/flags.h"

#include <getopt.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "mcts/cli/flag_checks.h"
#include "mcts/store/files.h"
#include "mcts/store/listing.h"
#include "mcts/tuner/file_kind.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

constexpr int64_t kGreatestSize = 32768;  // Its square still fits a kernel's 32-bit index.
constexpr int64_t kGreatestLayerSize = 1 << 20;
constexpr int kMostJobs = 1024;
constexpr int kMostSeeds = 10000;

using Text = const std::string&;

template <typename Integer>
absl::Status ParseInteger(Text text, Integer least, Integer greatest, Integer& value) {
  if (absl::SimpleAtoi(text, &value) && least <= value && value <= greatest) return {};
  return Invalid("`", text, "` is not a whole number from ", least, " to ", greatest);
}

absl::Status SetBudget(Text text, Flags& flags) {
  absl::Duration& budget = flags.budget.emplace();
  if (absl::ParseDuration(text, &budget) && budget > absl::ZeroDuration()) return {};
  return Invalid("`", text, "` is not a positive time with a unit, such as 90s or 4m");
}

absl::Status SetTrials(Text text, Flags& flags) {
  return ParseInteger(text, 1, std::numeric_limits<int>::max(), flags.trials.emplace());
}

absl::Status SetSeed(Text text, Flags& flags) {
  return ParseInteger<uint64_t>(text, 0, std::numeric_limits<uint64_t>::max(), flags.search.seed);
}

absl::Status SetSeeds(Text text, Flags& flags) {
  return ParseInteger(text, 1, kMostSeeds, flags.seeds.emplace());
}

// `words` are in the order of the enumerators.
template <typename Enum>
absl::Status ParseWord(Text text, const std::vector<std::string>& words, Enum& value) {
  const auto word = std::ranges::find(words, text);
  if (word == words.end())
    return Invalid("`", text, "` is not one of ", absl::StrJoin(words, ", "));
  value = static_cast<Enum>(word - words.begin());
  return {};
}

absl::Status SetStrategy(Text text, Flags& flags) {
  return ParseWord(text, {"mcts", "random", "greedy", "beam"}, flags.search.strategy);
}

absl::Status SetBackup(Text text, Flags& flags) {
  return ParseWord(text, {"best", "mean"}, flags.search.backup);
}

absl::Status SetReward(Text text, Flags& flags) {
  return ParseWord(text, {"time", "milestone"}, flags.reward);
}

absl::Status SetCounters(Text text, Flags& flags) {
  return ParseWord(text, {"promising", "all", "none"}, flags.counters);
}

absl::Status DropPriors(Text /*text*/, Flags& flags) {
  flags.search.use_priors = false;
  return {};
}

absl::Status SetCompiledSpeedup(Text text, Flags& flags) {
  double& value = flags.compiled_speedup.emplace();
  if (absl::SimpleAtod(text, &value) && value > 0 && std::isfinite(value)) return {};
  return Invalid("`", text, "` is not a positive number");
}

absl::Status SetSubspace(Text text, Flags& flags) {
  LORA_ASSIGN_OR_RETURN(const std::string contents, ReadFile(text, kMaxListingBytes));
  LORA_ASSIGN_OR_RETURN(flags.subspace, ParseSubspace(contents, text));
  return {};
}

absl::Status ParseJournalPath(Text text, std::filesystem::path& path) {
  std::error_code ignored;
  path = text;
  return exists(path, ignored) ? absl::OkStatus() : Invalid("`", text, "` does not exist");
}

absl::Status AddWarmStart(Text text, Flags& flags) {
  return ParseJournalPath(text, flags.warm_start.emplace_back());
}

absl::Status SetReplay(Text text, Flags& flags) { return ParseJournalPath(text, flags.replay); }

absl::Status SetExamples(Text text, Flags& flags) { return ParseJournalPath(text, flags.examples); }

absl::Status SetPriors(Text text, Flags& flags) {
  constexpr size_t kMaxBytes = 1 << 24;
  flags.priors = {};
  if (text == "written") return {};
  LORA_ASSIGN_OR_RETURN(const std::string json, ReadFile(text, kMaxBytes));
  LORA_ASSIGN_OR_RETURN(flags.priors, LearnedPriors::Parse(json));
  return {};
}

absl::Status SetJobs(Text text, Flags& flags) {
  return ParseInteger(text, 1, kMostJobs, flags.jobs);
}

absl::Status SetSizes(Text text, Flags& flags) {
  std::set<int64_t> sizes;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    int64_t d = 0;
    LORA_RETURN_IF_ERROR(ParseInteger<int64_t>(std::string(part), 1, kGreatestSize, d));
    sizes.insert(d);
  }
  flags.sizes.assign(sizes.begin(), sizes.end());
  return {};
}

absl::Status SetMode(Text text, Flags& flags) {
  return ParseWord(text, {"fp32", "tf32"}, flags.mode.emplace());
}

absl::Status SetAccuracy(Text text, Flags& flags) {
  return ParseWord(text, {"allclose", "exact"}, flags.exact);
}

template <std::optional<double> Flags::*kTolerance>
absl::Status SetTolerance(Text text, Flags& flags) {
  double& value = (flags.*kTolerance).emplace();
  if (absl::SimpleAtod(text, &value) && 0 <= value && value <= 1) return {};
  return Invalid("`", text, "` is not a number from 0 to 1");
}

absl::Status SetArch(Text text, Flags& flags) {
  LORA_ASSIGN_OR_RETURN(flags.target, ir::FindTarget(text));
  return {};
}

// The output is replaced by renaming, which would put a plain file in place of a device.
absl::Status SetOut(Text text, Flags& flags) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(text, ignored);
  flags.out = text;
  if (flags.out->has_filename() && (!exists(status) || is_regular_file(status))) return {};
  return Invalid("`", text, "` is not the name of a plain file");
}

absl::Status SetWorkDir(Text text, Flags& flags) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(text, ignored);
  flags.work_dir = text;
  if (!text.empty() && (!exists(status) || is_directory(status))) return {};
  return Invalid("`", text, "` is not the name of a folder");
}

absl::Status AddTraces(Text text, Flags& flags) {
  LORA_ASSIGN_OR_RETURN(const std::vector<GivenTrace> traces, ReadGivenTraces(text));
  flags.traces.insert(flags.traces.end(), traces.begin(), traces.end());
  if (flags.traces.size() <= kMaxListed) return {};
  return Invalid("more traces than the limit of ", kMaxListed);
}

absl::Status SetPrefix(Text text, Flags& flags) {
  LORA_ASSIGN_OR_RETURN(const std::vector<GivenTrace> traces, ReadGivenTraces(text));
  if (traces.size() > 1 || !flags.prefix.empty()) return Invalid("a search starts from one trace");
  absl::StatusOr<transforms::Trace> moves = transforms::Resolve(traces[0].moves);
  if (!moves.ok()) return traces[0].Locate(moves.status());
  flags.prefix = *std::move(moves);
  return flags.prefix.empty() ? Invalid("the trace has no move") : absl::OkStatus();
}

absl::Status SetDumpTree(Text text, Flags& flags) {
  return ParseWord(text.empty() ? "text" : text, {"text", "dot", "json"},
                   flags.dump_tree.emplace());
}

absl::Status SetDumpIr(Text text, Flags& flags) {
  if (!text.empty() && text != "lowered") return Invalid("`", text, "` is not `lowered`");
  flags.dump_ir = text.empty() ? IrStage::kScheduled : IrStage::kLowered;
  return {};
}

absl::Status SetProgram(Text text, Flags& flags) {
  LORA_ASSIGN_OR_RETURN(const std::string contents, ReadFile(text, ir::kMaxProblemBytes));
  LORA_ASSIGN_OR_RETURN(flags.program, ir::ParseProblem(contents, text));
  return {};
}

ir::Layer& LayerOf(Flags& flags) {
  if (!flags.layer) flags.layer = {.in_features = 0, .out_features = 0};
  return *flags.layer;
}

template <int64_t ir::Layer::*kSize>
absl::Status SetLayerSize(Text text, Flags& flags) {
  return ParseInteger<int64_t>(text, 1, kGreatestLayerSize, LayerOf(flags).*kSize);
}

absl::Status SetTokens(Text text, Flags& flags) {
  const size_t dash = text.find('-', 1);
  LORA_RETURN_IF_ERROR(SetLayerSize<&ir::Layer::least_tokens>(text.substr(0, dash), flags));
  ir::Layer& layer = LayerOf(flags);
  return ParseInteger(dash == std::string::npos ? text : text.substr(dash + 1), layer.least_tokens,
                      kGreatestLayerSize, layer.greatest_tokens);
}

absl::Status SetScale(Text text, Flags& flags) {
  float& scale = LayerOf(flags).scale;
  if (absl::SimpleAtof(text, &scale) && std::isfinite(scale)) return {};
  return Invalid("`", text, "` is not a finite number");
}

absl::Status SetBias(Text /*text*/, Flags& flags) {
  LayerOf(flags).bias = true;
  return {};
}

absl::Status SetLayout(Text text, Flags& flags) {
  return ParseWord(text, {"linear", "transposed"}, LayerOf(flags).transposed);
}

absl::Status SetDtype(Text text, Flags& flags) {
  for (const auto type : {ir::ElementType::kF32, ir::ElementType::kBf16, ir::ElementType::kF16}) {
    LayerOf(flags).type = type;
    if (text == ir::DtypeName(type)) return {};
  }
  return Invalid("`", text, "` is not one of fp32, bf16, fp16");
}

const std::vector<std::string> kAdapterParts = {"main", "project",    "gradient",        "dropout",
                                                "up",   "dequantise", "dequantise-twice"};

absl::Status SetAdapter(Text text, Flags& flags) {
  LayerOf(flags);
  return ParseWord(text, kAdapterParts, flags.adapter.emplace());
}

template <bool Flags::*kSwitch>
absl::Status TurnOn(Text /*text*/, Flags& flags) {
  flags.*kSwitch = true;
  return {};
}

struct Flag {
  const char* name;
  int argument;
  absl::Status (*set)(Text, Flags&);
};

constexpr Flag kFlags[] = {
    {"accuracy", required_argument, SetAccuracy},
    {"adapter", required_argument, SetAdapter},
    {"apply", required_argument, AddTraces},
    {"arch", required_argument, SetArch},
    {"atol", required_argument, SetTolerance<&Flags::atol>},
    {"backup", required_argument, SetBackup},
    {"bias", no_argument, SetBias},
    {"budget", required_argument, SetBudget},
    {"check-flags", no_argument, TurnOn<&Flags::check_flags>},
    {"cold-start", no_argument, TurnOn<&Flags::cold_start>},
    {"compiled-speedup", required_argument, SetCompiledSpeedup},
    {"counters", required_argument, SetCounters},
    {"dropout", no_argument, TurnOn<&Flags::dropout>},
    {"dtype", required_argument, SetDtype},
    {"dump-ir", optional_argument, SetDumpIr},
    {"dump-tree", optional_argument, SetDumpTree},
    {"examples", required_argument, SetExamples},
    {"float32-adapters", no_argument, TurnOn<&Flags::float32_adapters>},
    {"from", required_argument, SetPrefix},
    {"help", no_argument, TurnOn<&Flags::help>},
    {"in-features", required_argument, SetLayerSize<&ir::Layer::in_features>},
    {"jobs", required_argument, SetJobs},
    {"layout", required_argument, SetLayout},
    {"list-passes", no_argument, TurnOn<&Flags::list_passes>},
    {"measure", no_argument, TurnOn<&Flags::measure>},
    {"mode", required_argument, SetMode},
    {"no-library", no_argument, TurnOn<&Flags::no_library>},
    {"no-priors", no_argument, DropPriors},
    {"out", required_argument, SetOut},
    {"out-features", required_argument, SetLayerSize<&ir::Layer::out_features>},
    {"priors", required_argument, SetPriors},
    {"program", required_argument, SetProgram},
    {"rank", required_argument, SetLayerSize<&ir::Layer::rank>},
    {"replay", required_argument, SetReplay},
    {"report", no_argument, TurnOn<&Flags::report>},
    {"reward", required_argument, SetReward},
    {"rtol", required_argument, SetTolerance<&Flags::rtol>},
    {"scale", required_argument, SetScale},
    {"seed", required_argument, SetSeed},
    {"seeds", required_argument, SetSeeds},
    {"serve", no_argument, TurnOn<&Flags::serve>},
    {"sizes", required_argument, SetSizes},
    {"strategy", required_argument, SetStrategy},
    {"study", no_argument, TurnOn<&Flags::study>},
    {"subspace", required_argument, SetSubspace},
    {"tokens", required_argument, SetTokens},
    {"trials", required_argument, SetTrials},
    {"warm-start", required_argument, AddWarmStart},
    {"work-dir", required_argument, SetWorkDir},
};

constexpr int kFirstCode = 256;  // getopt_long's code for kFlags[0]: above every character.

}  // namespace

std::vector<profiler::MathMode> Flags::Modes() const {
  return mode ? std::vector{*mode} : FileKindOf(Problem()).modes;
}

ir::Problem Flags::WithAccuracy(ir::Problem problem) const {
  problem.rtol = exact ? 0 : rtol.value_or(problem.rtol);
  problem.atol = exact ? 0 : atol.value_or(problem.atol);
  return problem;
}

ir::Problem Flags::Problem() const {
  if (!layer) return WithAccuracy(program ? *program : ir::LoraProblem());
  ir::Problem problem = adapter ? ir::AdapterProblem(*layer, *adapter, {dropout, float32_adapters})
                                : ir::LayerProblem(*layer);
  problem.flags = absl::StrFormat(
      "--in-features %d --out-features %d --tokens %d-%d --rank %d --scale %.9g%s --layout %s "
      "--dtype %s",
      layer->in_features, layer->out_features, layer->least_tokens, layer->greatest_tokens,
      layer->rank, layer->scale, layer->bias ? " --bias" : "",
      layer->transposed ? "transposed" : "linear", ir::DtypeName(layer->type));
  if (adapter) {
    absl::StrAppend(&problem.flags, " --adapter ", kAdapterParts[static_cast<int>(*adapter)],
                    dropout ? " --dropout" : "", float32_adapters ? " --float32-adapters" : "");
  }
  return problem;
}

absl::StatusOr<Flags> ParseFlags(std::vector<std::string> arguments) {
  std::vector<option> options;
  for (const Flag& flag : kFlags) {
    options.push_back({flag.name, flag.argument, nullptr, kFirstCode + int(options.size())});
  }
  options.push_back({});
  arguments.insert(arguments.begin(), "mcts_cli");
  std::vector<char*> argv;
  argv.reserve(arguments.size());
  for (std::string& argument : arguments) argv.push_back(argument.data());

  Flags flags;
  optind = 0;  // Starts afresh.
  for (size_t next = 1; next < argv.size(); next = optind) {
    const std::string& word = arguments[next];
    const int code = getopt_long(argv.size(), argv.data(), "+:h", options.data(), nullptr);
    if (code == -1) return Invalid("unexpected argument `", word, "`; see --help");
    if (code == ':') return Invalid(word, " needs a value");
    if (code == '?' && optopt >= kFirstCode)
      return Invalid("`", word, "`: the flag takes no value");
    if (code == '?') return Invalid("unknown flag `", word, "`; see --help");
    if (code == 'h') {
      flags.help = true;
      continue;
    }
    const Flag& flag = kFlags[code - kFirstCode];
    // run.sh reads some flags too, and could not follow getopt_long's abbreviations.
    if (word.substr(2, word.find('=') - 2) != flag.name) {
      return Invalid("unknown flag `", word, "`; did you mean --", flag.name, "?");
    }
    const absl::Status status = flag.set(optarg == nullptr ? "" : optarg, flags);
    if (!status.ok()) return Invalid("--", flag.name, ": ", status.message());
  }
  LORA_RETURN_IF_ERROR(CheckTogether(flags));
  return flags;
}

}  // namespace lora::mcts
