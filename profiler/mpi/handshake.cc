#include "profiler/mpi/handshake.h"

#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "profiler/mpi/member.h"
#include "profiler/mpi/shares.h"

namespace lora::profiler::ranks {
namespace {

// Looking takes a context on the first GPU, so one rank looks for all that would see the same.
absl::StatusOr<std::vector<Gpus>> FindEveryonesGpus(Team& team,
                                                    const std::vector<Introduction>& members,
                                                    const Options& options) {
  std::map<std::pair<std::string, std::string>, int> scouts;
  std::vector<int> scout_of;
  std::set<int> asked;
  for (int rank = 0; rank < team.size(); ++rank) {
    const auto [scout, is_new] =
        scouts.try_emplace({members[rank].host, members[rank].visible_devices}, rank);
    scout_of.push_back(scout->second);
    if (rank == 0 || !is_new) continue;
    team.Send(rank, Scout{});
    asked.insert(rank);
  }
  std::vector<Gpus> visible(team.size());
  LORA_RETURN_IF_ERROR(team.GatherDuring([&] { visible[0] = FindGpus(options); }, asked, visible));
  for (int rank = 0; rank < team.size(); ++rank) visible[rank] = visible[scout_of[rank]];
  return visible;
}

// Equal for platforms whose times can be compared.
std::string KindOf(const Platform& platform) {
  if (platform.gpu.empty()) return absl::StrCat("no GPU (", platform.toolchain, ")");
  return absl::StrCat(platform.gpu, " (", platform.target.sms, " SMs; ", platform.toolchain,
                      "; timed by ", platform.timer, ")");
}

absl::Status CheckAlike(const Team& team, const std::vector<Opened>& opened) {
  std::set<std::string> kinds;
  std::vector<std::string> examples;
  for (int rank = 0; rank < team.size(); ++rank) {
    const Platform& platform = opened[rank].platform;
    if (opened[rank].capacity == 0 || !kinds.insert(KindOf(platform)).second) continue;
    examples.push_back(absl::StrCat(team.NameOf(rank), " has ", KindOf(platform),
                                    platform.gpu.empty() ? " [" + platform.notice + "]" : ""));
  }
  if (kinds.size() == 1) return absl::OkStatus();
  return Refusal("the ranks' times could not be compared: ", absl::StrJoin(examples, ", but "),
                 ". Give mpirun only machines that are alike, or choose one model of GPU with "
                 "CUDA_VISIBLE_DEVICES and one nvcc with CUDA_HOME");
}

// What all working ranks would say is said once.
std::string NoticeOf(const Team& team, const std::vector<Opened>& opened) {
  std::vector<std::string> lines;
  std::vector<int> idle;
  std::set<std::string> notices;
  for (int rank = 0; rank < team.size(); ++rank) {
    if (opened[rank].capacity == 0) {
      idle.push_back(rank);
      continue;
    }
    const std::string& notice = opened[rank].platform.notice;
    notices.insert(notice);
    for (const absl::string_view line : absl::StrSplit(notice, '\n', absl::SkipEmpty())) {
      lines.push_back(absl::StrCat(team.NameOf(rank), ": ", line));
    }
  }
  if (notices.size() == 1 && !lines.empty()) lines = {*notices.begin()};
  lines.push_back(absl::StrCat("Trials go to ", team.size() - std::ssize(idle), " of ", team.size(),
                               " ranks."));
  if (!idle.empty()) {
    absl::StrAppend(&lines.back(), " No GPU is left for these: ", absl::StrJoin(idle, ", "), ".");
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace

absl::StatusOr<Roster> Handshake(Team& team, const ir::Problem& problem, const Options& options) {
  LORA_ASSIGN_OR_RETURN(const std::vector<Introduction> members, team.Meet());
  LORA_ASSIGN_OR_RETURN(const std::vector<Gpus> visible, FindEveryonesGpus(team, members, options));
  const std::vector<Share> shares = DealShares(members, visible);
  const auto assignment = [&](int rank) {
    return Assignment{.gpus = shares[rank].gpus,
                      .why_no_gpu = visible[rank].why_none,
                      .cores = shares[rank].cores,
                      .jobs = options.jobs,
                      .seed = options.seed,
                      .target = options.target.value_or(ir::Target()),
                      .problem = ir::ToString(problem)};
  };
  std::set<int> asked;
  for (int rank = 1; rank < team.size(); ++rank) {
    if (shares[rank].cores == 0) continue;
    team.Send(rank, assignment(rank));
    asked.insert(rank);
  }
  absl::StatusOr<std::unique_ptr<Profiler>> own;
  std::vector<Opened> opened(team.size());
  const absl::Status others =
      team.GatherDuring([&] { own = OpenAssigned(options, assignment(0)); }, asked, opened);
  LORA_RETURN_IF_ERROR(own.status());
  LORA_RETURN_IF_ERROR(others);
  opened[0] = {(*own)->platform(), (*own)->Capacity()};
  LORA_RETURN_IF_ERROR(CheckAlike(team, opened));

  Roster roster{.own = *std::move(own), .platform = opened[0].platform};
  roster.platform.notice = NoticeOf(team, opened);
  for (const Opened& each : opened) roster.capacities.push_back(each.capacity);
  return roster;
}

}  // namespace lora::profiler::ranks
