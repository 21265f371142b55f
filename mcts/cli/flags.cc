#include "mcts/cli/flags.h"

#include <getopt.h>

#include <climits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "mcts/store/files.h"
#include "mcts/tuner/file_kind.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

constexpr int64_t kGreatestSize = 32768;  // Its square still fits a kernel's 32-bit index.
constexpr int64_t kGreatestLayerSize = 1 << 20;
constexpr int kMostJobs = 1024;
constexpr int kMostSeeds = 10000;
constexpr size_t kMaxWeightsBytes = 1 << 24;

namespace fs = std::filesystem;
using Text = const std::string&;

template <typename Integer>
absl::Status ParseInteger(Text text, Integer least, Integer greatest, Integer& value) {
  if (absl::SimpleAtoi(text, &value) && least <= value && value <= greatest) return {};
  return Invalid("`", text, "` is not a whole number from ", least, " to ", greatest);
}

// `list` has the enumerators' words in their order, such as "best, mean".
template <typename Enum>
absl::Status ParseWord(Text text, const char* list, Enum& value) {
  const std::vector<std::string> words = absl::StrSplit(list, ", ");
  const auto word = std::ranges::find(words, text);
  if (word != words.end()) value = static_cast<Enum>(word - words.begin());
  return Require(word != words.end(), "`", text, "` is not one of ", list);
}

absl::Status Expect(bool holds, Text text, const char* what) {
  return Require(holds, "`", text, "` is not ", what);
}

absl::Status ParseBudget(Text text, absl::Duration& budget) {
  return Expect(absl::ParseDuration(text, &budget) && budget > absl::ZeroDuration(), text,
                "a positive time with a unit, such as 90s or 4m");
}

absl::Status ParseCompiledSpeedup(Text text, TrialRules& rules) {
  double value = 0;
  const bool is_number = absl::SimpleAtod(text, &value) && std::isfinite(value);
  rules.compiled_speedups = {{profiler::MathMode::kFp32, value},
                             {profiler::MathMode::kTf32, value}};
  return Expect(is_number && value > 0, text, "a positive number");
}

absl::Status ParseFinite(Text text, float& value) {
  return Expect(absl::SimpleAtof(text, &value) && std::isfinite(value), text, "a finite number");
}

absl::Status ParseTolerance(Text text, double& value) {
  return Expect(absl::SimpleAtod(text, &value) && 0 <= value && value <= 1, text,
                "a number from 0 to 1");
}

absl::Status ParseSizes(Text text, std::vector<int64_t>& sorted) {
  std::set<int64_t> sizes;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    int64_t d = 0;
    LORA_RETURN_IF_ERROR(ParseInteger<int64_t>(std::string(part), 1, kGreatestSize, d));
    sizes.insert(d);
  }
  sorted.assign(sizes.begin(), sizes.end());
  return {};
}

absl::Status ParseJournalPath(Text text, fs::path& path) {
  std::error_code ignored;
  path = text;
  return Require(exists(path, ignored), "`", text, "` does not exist");
}

// The output is replaced by renaming, which would put a plain file in place of a device.
absl::Status ParseOut(Text text, fs::path& path) {
  std::error_code ignored;
  const fs::file_status found = status(path = text, ignored);
  return Expect(path.has_filename() && (!exists(found) || is_regular_file(found)), text,
                "the name of a plain file");
}

absl::Status ParseFolder(Text text, fs::path& path) {
  std::error_code ignored;
  const fs::file_status found = status(path = text, ignored);
  return Expect(!text.empty() && (!exists(found) || is_directory(found)), text,
                "the name of a folder");
}

template <typename Parsed, typename Value>
absl::Status Take(absl::StatusOr<Parsed> parsed, Value& value) {
  LORA_ASSIGN_OR_RETURN(value, std::move(parsed));
  return {};
}

absl::StatusOr<Subspace> ReadSubspace(Text path) {
  LORA_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxListingBytes));
  return ParseSubspace(text, path);
}

absl::StatusOr<ir::Problem> ReadProblem(Text path) {
  LORA_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, ir::kMaxProblemBytes));
  return ir::ParseProblem(text, path);
}

absl::StatusOr<LearnedPriors> ReadPriors(Text path) {
  if (path == "written") return LearnedPriors();
  LORA_ASSIGN_OR_RETURN(const std::string json, ReadFile(path, kMaxWeightsBytes));
  return LearnedPriors::Parse(json);
}

absl::Status AddTraces(Text text, std::vector<GivenTrace>& all) {
  LORA_ASSIGN_OR_RETURN(const std::vector<GivenTrace> traces, ReadGivenTraces(text));
  all.insert(all.end(), traces.begin(), traces.end());
  return Require(all.size() <= kMaxListed, "more traces than the limit of ", kMaxListed);
}

absl::Status ParsePrefix(Text text, transforms::Trace& prefix) {
  LORA_ASSIGN_OR_RETURN(const std::vector<GivenTrace> traces, ReadGivenTraces(text));
  if (traces.size() > 1 || !prefix.empty()) return Invalid("a search starts from one trace");
  LORA_RETURN_IF_ERROR(traces[0].Locate(Take(transforms::Resolve(traces[0].moves), prefix)));
  return Require(!prefix.empty(), "the trace has no move");
}

absl::Status ParseStage(Text text, IrStage& stage) {
  stage = text.empty() ? IrStage::kScheduled : IrStage::kLowered;
  return Expect(text.empty() || text == "lowered", text, "`lowered`");
}

absl::Status ParseLayerSize(Text text, int64_t& size) {
  return ParseInteger<int64_t>(text, 1, kGreatestLayerSize, size);
}

absl::Status ParseTokens(Text text, ir::Layer& layer) {
  const size_t dash = text.find('-', 1);
  LORA_RETURN_IF_ERROR(ParseLayerSize(text.substr(0, dash), layer.least_tokens));
  return ParseInteger(dash == std::string::npos ? text : text.substr(dash + 1), layer.least_tokens,
                      kGreatestLayerSize, layer.greatest_tokens);
}

absl::Status ParseDtype(Text text, ir::ElementType& type) {
  for (const auto each : {ir::ElementType::kF32, ir::ElementType::kBf16, ir::ElementType::kF16}) {
    type = each;
    if (text == ir::DtypeName(type)) return {};
  }
  return Invalid("`", text, "` is not one of fp32, bf16, fp16");
}

absl::Status Set(bool& flag, bool value = true) {
  flag = value;
  return {};
}

ir::Layer& LayerOf(Flags& flags) {
  if (!flags.layer) flags.layer = {.in_features = 0, .out_features = 0};
  return *flags.layer;
}

constexpr char kAdapterParts[] =
    "main, project, gradient, dropout, up, dequantise, dequantise-twice";

struct Flag {
  const char* name;
  absl::Status (*set)(Text, Flags&);
  int argument = required_argument;
};

template <auto kSwitch>
constexpr Flag Switch(const char* name) {
  return {name, [](Text, Flags& f) { return Set(f.*kSwitch); }, no_argument};
}

constexpr Flag kFlags[] = {
    {"accuracy", [](Text t, Flags& f) { return ParseWord(t, "allclose, exact", f.exact); }},
    {"adapter", [](Text t, Flags& f) { return ParseWord(t, kAdapterParts, f.adapter.emplace()); }},
    {"apply", [](Text t, Flags& f) { return AddTraces(t, f.traces); }},
    {"arch", [](Text t, Flags& f) { return Take(ir::FindTarget(t), f.target); }},
    {"atol", [](Text t, Flags& f) { return ParseTolerance(t, f.atol.emplace()); }},
    {"backup", [](Text t, Flags& f) { return ParseWord(t, "best, mean", f.search.backup); }},
    {"bias", [](Text, Flags& f) { return Set(LayerOf(f).bias); }, no_argument},
    {"budget", [](Text t, Flags& f) { return ParseBudget(t, f.budget); }},
    Switch<&Flags::check_flags>("check-flags"),
    Switch<&Flags::cold_start>("cold-start"),
    {"compiled-speedup", [](Text t, Flags& f) { return ParseCompiledSpeedup(t, f.rules); }},
    {"counters",
     [](Text t, Flags& f) { return ParseWord(t, "promising, all, none", f.rules.counters); }},
    Switch<&Flags::dropout>("dropout"),
    {"dtype", [](Text t, Flags& f) { return ParseDtype(t, LayerOf(f).type); }},
    {"dump-ir", [](Text t, Flags& f) { return ParseStage(t, f.dump_ir.emplace()); },
     optional_argument},
    {"dump-tree",
     [](Text t, Flags& f) {
       return ParseWord(t.empty() ? "text" : t, "text, dot, json", f.dump_tree.emplace());
     },
     optional_argument},
    {"examples", [](Text t, Flags& f) { return ParseJournalPath(t, f.examples); }},
    Switch<&Flags::float32_adapters>("float32-adapters"),
    {"from", [](Text t, Flags& f) { return ParsePrefix(t, f.prefix); }},
    Switch<&Flags::help>("help"),
    {"in-features", [](Text t, Flags& f) { return ParseLayerSize(t, LayerOf(f).in_features); }},
    {"jobs", [](Text t, Flags& f) { return ParseInteger(t, 1, kMostJobs, f.jobs); }},
    {"layout",
     [](Text t, Flags& f) { return ParseWord(t, "linear, transposed", LayerOf(f).transposed); }},
    Switch<&Flags::list_passes>("list-passes"),
    Switch<&Flags::measure>("measure"),
    {"mode", [](Text t, Flags& f) { return ParseWord(t, "fp32, tf32", f.mode.emplace()); }},
    Switch<&Flags::no_library>("no-library"),
    {"no-priors", [](Text, Flags& f) { return Set(f.search.use_priors, false); }, no_argument},
    {"out", [](Text t, Flags& f) { return ParseOut(t, f.out.emplace()); }},
    {"out-features", [](Text t, Flags& f) { return ParseLayerSize(t, LayerOf(f).out_features); }},
    {"priors", [](Text t, Flags& f) { return Take(ReadPriors(t), f.priors); }},
    {"program", [](Text t, Flags& f) { return Take(ReadProblem(t), f.problem); }},
    {"rank", [](Text t, Flags& f) { return ParseLayerSize(t, LayerOf(f).rank); }},
    {"replay", [](Text t, Flags& f) { return ParseJournalPath(t, f.replay); }},
    Switch<&Flags::report>("report"),
    {"reward", [](Text t, Flags& f) { return ParseWord(t, "time, milestone", f.rules.reward); }},
    {"rtol", [](Text t, Flags& f) { return ParseTolerance(t, f.rtol.emplace()); }},
    {"scale", [](Text t, Flags& f) { return ParseFinite(t, LayerOf(f).scale); }},
    {"seed",
     [](Text t, Flags& f) { return ParseInteger<uint64_t>(t, 0, UINT64_MAX, f.search.seed); }},
    {"seeds", [](Text t, Flags& f) { return ParseInteger(t, 1, kMostSeeds, f.seeds.emplace()); }},
    Switch<&Flags::serve>("serve"),
    {"sizes", [](Text t, Flags& f) { return ParseSizes(t, f.sizes); }},
    {"strategy",
     [](Text t, Flags& f) {
       return ParseWord(t, "mcts, random, greedy, beam", f.search.strategy);
     }},
    Switch<&Flags::study>("study"),
    {"subspace", [](Text t, Flags& f) { return Take(ReadSubspace(t), f.subspace); }},
    {"tokens", [](Text t, Flags& f) { return ParseTokens(t, LayerOf(f)); }},
    {"trials", [](Text t, Flags& f) { return ParseInteger(t, 1, INT_MAX, f.trials.emplace()); }},
    {"warm-start",
     [](Text t, Flags& f) { return ParseJournalPath(t, f.warm_start.emplace_back()); }},
    {"work-dir", [](Text t, Flags& f) { return ParseFolder(t, f.work_dir); }},
};

constexpr int kFirstCode = 256;  // getopt_long's code for kFlags[0]: above every character.

void StateProblem(Flags& flags) {
  ir::Problem& problem = flags.problem;
  problem.rtol = flags.exact ? 0 : flags.rtol.value_or(problem.rtol);
  problem.atol = flags.exact ? 0 : flags.atol.value_or(problem.atol);
  if (!flags.layer) return;
  const ir::Layer& layer = *flags.layer;
  problem = flags.adapter
                ? ir::AdapterProblem(layer, *flags.adapter, {flags.dropout, flags.float32_adapters})
                : ir::LayerProblem(layer);
  problem.flags = absl::StrFormat(
      "--in-features %d --out-features %d --tokens %d-%d --rank %d --scale %.9g%s --layout %s "
      "--dtype %s",
      layer.in_features, layer.out_features, layer.least_tokens, layer.greatest_tokens, layer.rank,
      layer.scale, layer.bias ? " --bias" : "", layer.transposed ? "transposed" : "linear",
      ir::DtypeName(layer.type));
  if (!flags.adapter) return;
  const std::vector<std::string> parts = absl::StrSplit(kAdapterParts, ", ");
  absl::StrAppend(&problem.flags, " --adapter ", parts[static_cast<int>(*flags.adapter)],
                  flags.dropout ? " --dropout" : "",
                  flags.float32_adapters ? " --float32-adapters" : "");
}

}  // namespace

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
  flags.priors = LearnedPriors::Shipped();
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
    flags.given.insert(flag.name);
  }
  if (flags.adapter) LayerOf(flags);
  LORA_RETURN_IF_ERROR(CheckTogether(flags));
  StateProblem(flags);
  flags.modes = flags.mode ? std::vector{*flags.mode} : FileKindOf(flags.problem).modes;
  return flags;
}

}  // namespace lora::mcts
