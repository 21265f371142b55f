// --serve: the passes and the profiler for another program, in JSON lines.

#include <limits>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "ir/launch.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "mcts/cli/commands.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/store/files.h"
#include "mcts/tuner/file_kind.h"
#include "profiler/bottleneck.h"
#include "profiler/wire.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using Json = nlohmann::json;

constexpr std::streamsize kMaxRequestBytes = 1 << 20;

struct Request {
  std::string op;
  transforms::Trace trace;
  bool lowered = false;
};

absl::StatusOr<Request> ParseRequest(const Json& json) {
  if (!json.is_object()) return Invalid("a request is one JSON object on one line");
  Request request;
  for (const auto& [name, value] : json.items()) {
    if (name == "op" && value.is_string()) {
      request.op = value;
    } else if (name == "trace" && value.is_string()) {
      if (absl::StrContains(" " + value.get<std::string>(), " no ")) {
        return Invalid("a trace holds only moves: to decline one, leave it out");
      }
      LORA_ASSIGN_OR_RETURN(request.trace, transforms::ParseTrace(value));
    } else if (name == "lowered" && value.is_boolean()) {
      request.lowered = value;
    } else if (name != "id" || value.is_structured()) {
      return Invalid(
          "`", name, "` is no field of a request, or has the wrong type: `op` and ",
          "`trace` are strings, `lowered` is true or false, and `id` a number or string");
    }
  }
  if (request.op != "moves" && request.op != "apply" && request.op != "measure") {
    return Invalid("`op` has to be moves, apply or measure");
  }
  if (request.trace.size() <= kMaxJournalChoices) return request;
  return Invalid("the trace has more moves than the limit of ", kMaxJournalChoices);
}

// A schedule, and the classes that it serves in the first mode in which it serves any.
struct Position {
  transforms::Schedule schedule;
  std::vector<SizeClass> classes;
};

Json Moves(const Position& position, const SearchSpace& space) {
  Json answer = {{"moves", Json::array()}, {"decisions", Json::array()}};
  const transforms::SpaceOptions options = space.OptionsFor(position.classes[0]);
  for (transforms::Decision& open : OpenDecisions(position.schedule, options)) {
    space.priors.Reweigh(space.problem, options, open);
    auto& [question, choices] = open;
    std::ranges::stable_sort(choices, std::greater(), &transforms::Choice::prior);
    Json& decision = answer["decisions"].emplace_back();
    decision["decision"] = ToString(question);
    for (const transforms::Choice& choice : choices) {
      decision["choices"].push_back({{"label", ToString(choice.label)}, {"prior", choice.prior}});
      if (!choice.label.declines) answer["moves"].push_back(ToString(choice.label));
    }
  }
  return answer;
}

// Where a search would have entered the plan.
Ranking TreeOf(const ir::Problem& problem, const SizeClass& size_class,
               const transforms::Trace& trace, const ir::Program& lowered) {
  const bool generated = ir::GeneratesMainGemm(problem, lowered);
  const MainGemm plain = generated ? MainGemm::kGenerated : MainGemm::kLibrary;
  return {size_class, IsSplit(trace) ? MainGemm::kSplit : plain,
          absl::c_any_of(lowered.steps, ir::IsArchSpecific)};
}

class Server {
 public:
  Server(const Flags& flags, profiler::Profiler& profiler, const Clock& clock,
         std::vector<SizeClass> classes)
      : flags_(flags), profiler_(profiler), clock_(clock), classes_(std::move(classes)) {}

  Json Reply(const std::string& line) {
    // The parser would stop at a NUL.
    const bool is_text = line.find('\0') == std::string::npos;
    const Json request = is_text ? Json::parse(line, nullptr, /*allow_exceptions=*/false) : Json();
    const absl::StatusOr<Json> result = Handle(request);
    Json answer = result.ok() ? *result : Json{{"error", std::string(result.status().message())}};
    if (request.contains("id") && request["id"].is_primitive()) answer["id"] = request["id"];
    return answer;
  }

  // Once this is an error, no more can be measured.
  const absl::Status& health() const { return health_; }

 private:
  absl::StatusOr<Json> Handle(const Json& json) {
    LORA_ASSIGN_OR_RETURN(const Request request, ParseRequest(json));
    SearchSpace space{flags_, flags_.problem, profiler_.platform().target};
    space.prefix = request.trace;
    LORA_ASSIGN_OR_RETURN(const Position position, Locate(space));
    const absl::StatusOr<ir::Program> lowered =
        transforms::Lower(position.schedule.program, space.target);

    Json answer;
    if (request.op == "moves") {
      answer = Moves(position, space);
    } else if (request.op == "apply" && !request.lowered) {
      answer["ir"] = ir::ToString(position.schedule.program);
    } else if (!lowered.ok()) {
      return lowered.status();
    } else if (request.op == "apply") {
      answer["ir"] = ir::ToString(*lowered);
    } else {
      LORA_ASSIGN_OR_RETURN(answer, Measure(position, *lowered));
    }
    if (!lowered.ok()) answer["unfinished"] = std::string(lowered.status().message());
    answer["trace"] = ToString(request.trace);
    answer["mode"] = ToString(position.classes[0].mode);
    for (const SizeClass& size_class : position.classes) {
      for (const int64_t d : size_class.quoted) answer["sizes"].push_back(d);
    }
    absl::c_sort(answer["sizes"]);
    return answer;
  }

  absl::StatusOr<Position> Locate(const SearchSpace& space) const {
    // A move that is illegal anywhere says more than one that does not suit some class.
    LORA_RETURN_IF_ERROR(space.Start().status());
    Position position;
    absl::Status first_refusal;
    for (const SizeClass& size_class : classes_) {
      if (!position.classes.empty() && position.classes[0].mode != size_class.mode) break;
      absl::StatusOr<transforms::Schedule> start =
          Start(space.problem.root, space.OptionsFor(size_class));
      first_refusal.Update(start.status());
      if (!start.ok()) continue;
      position.schedule = *std::move(start);
      position.classes.push_back(size_class);
    }
    if (!position.classes.empty()) return position;
    return Refusal("the trace suits no size; in ", classes_[0].name, ", ", first_refusal.message());
  }

  // One trial for each class, as in a search, until one fails.
  absl::StatusOr<Json> Measure(const Position& position, const ir::Program& lowered) {
    LORA_ASSIGN_OR_RETURN(const std::string text, emitter::EmitCandidate(lowered));
    const transforms::Trace& trace = position.schedule.trace;
    profiler::Result all{.bit_identical = true};
    for (const SizeClass& size_class : position.classes) {
      const bool is_first = &size_class == position.classes.data();
      const double counters_from = is_first ? flags_.rules.CountersFrom(0) : 0;
      LORA_ASSIGN_OR_RETURN(const auto result,
                            Try(lowered, {size_class.mode, size_class.quoted, counters_from}));
      JournalEntry entry = EntryFor(run_, TreeOf(flags_.problem, size_class, trace, lowered),
                                    {ToString(trace), HashOf(text), nullptr, result});
      entry.elapsed_s = absl::ToDoubleSeconds(clock_());
      for (const transforms::Move& move : trace) {
        entry.line.push_back({ToString(QuestionOf(move)), ToString(move)});
      }
      LORA_RETURN_IF_ERROR(health_ = AppendToJournal(flags_.work_dir, entry));
      all.verdict = result.verdict;
      all.bit_identical &= result.bit_identical;
      absl::c_copy(result.timings, std::back_inserter(all.timings));
      if (is_first) all.counters = result.counters;
      if (!result.detail.empty()) all.detail = result.detail;
      if (result.verdict != profiler::Verdict::kPassed) break;
    }
    Json answer = all;
    answer["verdict"] = ToString(all.verdict);
    answer["speedup"] = Reward(all);
    answer["measured"] = !profiler_.platform().gpu.empty();
    for (size_t i = 0; i < all.counters.size(); ++i) {
      answer["counters"][i]["bottleneck"] = ToString(profiler::Diagnose(all.counters[i]));
    }
    return answer;
  }

  absl::StatusOr<profiler::Result> Try(const ir::Program& lowered,
                                       const profiler::Workload& workload) {
    profiler_.Submit(next_ticket_++, lowered, workload);
    while (true) {
      const auto finished = profiler_.Await(absl::Seconds(10));
      LORA_RETURN_IF_ERROR(health_ = finished.status());
      if (*finished) return (*finished)->result;
    }
  }

  const Flags& flags_;
  profiler::Profiler& profiler_;
  Clock clock_;
  const JournalEntry run_ = OpenRun(profiler_.platform(), flags_.problem, flags_.search.seed);
  std::vector<SizeClass> classes_;  // By mode, and then the heaviest first.
  int64_t next_ticket_ = 0;
  absl::Status health_;
};

}  // namespace

absl::Status Serve(const Flags& flags, profiler::Profiler& profiler, const Clock& clock) {
  std::vector<SizeClass> classes;
  for (const profiler::MathMode mode : flags.modes) {
    const profiler::Workload sizes{mode, flags.QuotedSizes(flags.problem)};
    LORA_ASSIGN_OR_RETURN(const auto of_mode, SurveyClasses(flags.problem, profiler, sizes));
    absl::c_copy(of_mode, std::back_inserter(classes));
  }
  Server server(flags, profiler, clock, classes);
  const auto send = [](const Json& json) {
    std::cout << profiler::protocol::ToLine(json) + "\n" << std::flush;
  };
  std::istream& in = std::cin;
  std::string buffer(kMaxRequestBytes + 1, '\0');
  while (server.health().ok() && std::cout && in.peek() != EOF) {
    if (in.getline(buffer.data(), std::ssize(buffer))) {
      const std::string line = buffer.substr(0, in.gcount() - (in.eof() ? 0 : 1));
      if (!absl::StripAsciiWhitespace(line).empty()) send(server.Reply(line));
    } else {
      send({{"error", absl::StrCat("the line is longer than ", kMaxRequestBytes, " bytes")}});
      in.clear();
      in.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
  }
  return server.health();
}

}  // namespace lora::mcts
