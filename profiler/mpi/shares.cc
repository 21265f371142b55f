#include "profiler/mpi/shares.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"

namespace lora::profiler::ranks {
namespace {

// The ranks take turns, each at the first thing on its list that is left. Returns places in these.
std::vector<std::vector<int>> TakeTurns(const std::vector<std::vector<std::string>>& lists) {
  std::vector<std::vector<int>> places(lists.size());
  std::set<std::string> taken;
  for (bool any_left = true; any_left;) {
    any_left = false;
    for (size_t rank = 0; rank < lists.size(); ++rank) {
      for (int place = 0; place < std::ssize(lists[rank]); ++place) {
        if (!taken.insert(lists[rank][place]).second) continue;
        places[rank].push_back(place);
        any_left = true;
        break;
      }
    }
  }
  return places;
}

}  // namespace

std::vector<Share> DealShares(const std::vector<Introduction>& ranks,
                              const std::vector<Gpus>& visible) {
  std::vector<std::vector<std::string>> uuids(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) uuids[rank] = visible[rank].uuids;
  const std::vector<std::vector<int>> gpus = TakeTurns(uuids);
  const auto is_idle = [&](size_t rank) { return gpus[rank].empty() && !uuids[rank].empty(); };

  std::vector<std::vector<std::string>> allowed(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (is_idle(rank)) continue;
    for (const int core : ranks[rank].cores) {
      allowed[rank].push_back(absl::StrCat(ranks[rank].host, "/", core));
    }
  }
  const std::vector<std::vector<int>> cores = TakeTurns(allowed);

  std::vector<Share> shares(ranks.size());
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (is_idle(rank)) continue;
    shares[rank] = {gpus[rank], std::max(1, static_cast<int>(cores[rank].size()))};
  }
  return shares;
}

}  // namespace lora::profiler::ranks
