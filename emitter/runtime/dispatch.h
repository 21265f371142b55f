// Chooses the plan for one shape, device and set of settings: by trying them, since the library
// whose rounding they have to match may be one that they have never met.

#ifndef EMITTER_RUNTIME_DISPATCH_H_
#define EMITTER_RUNTIME_DISPATCH_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "emitter/runtime/core.h"
#include "emitter/runtime/level.h"
#include "emitter/runtime/settings.h"
#include "ir/order.h"

namespace lora::runtime {

struct Entry {
  const char* name;
  const Plan* plan;
  bool generated;  // A kernel computes the main GEMM.
  bool masked;     // Its path, and so its error and its time, depend on the inputs' values.
};

struct Catalog {
  std::vector<Entry> entries;
  bool prefer_generated;  // The library computes the main GEMM only as a last resort.
  // Of inputs to try plans on. Those after the first tell something new only of a masked plan.
  std::vector<const char*> families;
};

// A GEMM of the reference. Its order is probed only if some plan reads it.
struct Site {
  const char* name;
  int64_t rows;
  int64_t depth;
  int64_t cols;
  bool read;
};

using Orders = std::vector<ir::Order>;

enum class Agreement { kNoLaunch, kWrong, kClose, kBitIdentical };  // From worst to best.

// What a plan lacks when one of its kernels has just started to compile. Asking again waits for
// that.
inline constexpr char kCompiling[] = "a kernel that is being compiled";

// Experiments at one shape, on one device, in one math mode. Any of them may throw.
class Bench {
 public:
  virtual ~Bench() = default;
  virtual ir::Order Probe(const Site& site) = 0;
  virtual const char* Unmet(const Plan& plan, const Orders& orders) = 0;
  virtual Agreement Check(const Plan& plan, const Orders& orders, size_t family) = 0;
  // The milliseconds of one call. A null plan stands for the reference's own calls.
  virtual double Time(const Plan* plan, const Orders& orders, size_t family) = 0;
};

struct Choice {
  const Entry* entry = nullptr;  // Null for the reference's own calls.
  Orders orders;
  std::string why;

  std::string ToString() const {
    if (entry == nullptr) return "library (the reference's own calls): " + why;
    return (entry->generated ? "generated (" : "library (") + (entry->name + ("): " + why));
  }
};

namespace dispatch {

inline constexpr int kLeastRounds = 3;
inline constexpr int kMostRounds = 15;
inline constexpr double kTimingBudgetMs = 40;
inline constexpr double kOutclassed = 1.4;  // Times the fastest, which is beyond noise.

// How a contender did on one family.
struct Showing {
  Agreement agreement = Agreement::kBitIdentical;
  std::vector<double> times;

  double MedianMs() const {
    std::vector<double> sorted = times;
    std::sort(sorted.begin(), sorted.end());
    return sorted[(sorted.size() - 1) / 2];
  }
};

struct Contender {
  const Entry* entry;
  std::vector<Showing> showings;  // For each family that it was tried on.

  std::string Name() const { return entry != nullptr ? entry->name : "the reference"; }

  // The geometric mean over the families.
  double Ms() const {
    double product = 1;
    for (const Showing& showing : showings) product *= showing.MedianMs();
    return std::pow(product, 1.0 / showings.size());
  }

  // What `describe` says of each showing, with the families' names if there are several.
  std::string Report(const Catalog& catalog, std::string (*describe)(const Showing&)) const {
    if (showings.size() == 1) return describe(showings[0]);
    std::string text;
    for (size_t family = 0; family < showings.size(); ++family) {
      text += (family > 0 ? " and " : "") + describe(showings[family]) + " on " +
              catalog.families[family];
    }
    return text;
  }
};

inline std::string DescribeAgreement(const Showing& showing) {
  return showing.agreement == Agreement::kBitIdentical ? "bit-identical" : "within tolerance";
}

inline std::string DescribeTime(const Showing& showing) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.3f ms", showing.MedianMs());
  return text;
}

inline std::string ToString(const ir::Order& order) {
  if (order.arithmetic == ir::kUnknownArithmetic) return "unknown";
  static const char* const kNames[] = {
      "", "fma", "tf32_even", "tf32_away", "tf32_truncate", "16_bit", "blocked_fma"};
  std::string text = std::string(kNames[order.arithmetic]) + " from";
  for (int i = 0; i < 2 * order.chains; i += 2) {
    text += " " + std::to_string(order.bounds[i]);
    if (order.bounds[i + 1] != order.bounds[i]) {
      text += " (seam " + std::to_string(order.bounds[i + 1]) + ")";
    }
  }
  return text;
}

// Asks all the plans in turn, so that their kernels compile side by side.
inline void AwaitKernels(const Catalog& catalog, const Orders& orders, Bench& bench) {
  for (bool compiling = true; std::exchange(compiling, false);) {
    for (const Entry& entry : catalog.entries)
      compiling |= bench.Unmet(*entry.plan, orders) == kCompiling;
  }
}

// The plans, generated or not, that apply and agree with the reference. `log` tells of the others.
inline void Qualify(const Catalog& catalog, bool generated, const Orders& orders, Bench& bench,
                    std::vector<Contender>& contenders, std::string& log) {
  for (const Entry& entry : catalog.entries) {
    if (entry.generated != generated) continue;
    const std::string subject = std::string("; ") + entry.name;
    if (const char* unmet = bench.Unmet(*entry.plan, orders)) {
      log += subject + " needs " + unmet;
      continue;
    }
    Contender contender{&entry, {}};
    const size_t families = entry.masked ? catalog.families.size() : 1;
    for (size_t family = 0; family < families; ++family) {
      const Agreement agreement = bench.Check(*entry.plan, orders, family);
      if (agreement == Agreement::kNoLaunch || agreement == Agreement::kWrong) {
        log += subject +
               (agreement == Agreement::kWrong ? " failed the self-check" : " did not launch");
        if (entry.masked) log += std::string(" on ") + catalog.families[family];
        break;
      }
      contender.showings.push_back({agreement, {}});
    }
    if (contender.showings.size() == families) contenders.push_back(std::move(contender));
  }
}

// The first, of several that are as fast.
inline const Contender& Fastest(const std::vector<Contender>& contenders) {
  return *std::min_element(contenders.begin(), contenders.end(),
                           [](auto& a, auto& b) { return a.Ms() < b.Ms(); });
}

// The contenders take turns, forwards and backwards, since a GPU at its power limit is slower after
// some calls than after others. A plan that is outclassed twice sits out the rest.
inline void Race(const Orders& orders, Bench& bench, std::vector<Contender>& contenders) {
  double spent = 0;
  for (int round = 0; round < kLeastRounds || (round < kMostRounds && spent < kTimingBudgetMs);
       ++round) {
    const double bar = round < 2 ? INFINITY : kOutclassed * Fastest(contenders).Ms();
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      Contender& contender = contenders[round % 2 == 0 ? turn : contenders.size() - 1 - turn];
      const Plan* plan = contender.entry != nullptr ? contender.entry->plan : nullptr;
      if (plan != nullptr && round >= 2 && contender.Ms() > bar) continue;
      for (size_t family = 0; family < contender.showings.size(); ++family) {
        spent += contender.showings[family].times.emplace_back(bench.Time(plan, orders, family));
      }
    }
  }
}

// Drops the masked plans that are clearly slower than the reference, which comes first, on some
// family: their mean could hide that, and a caller's inputs may all be of that family. `log` names
// them.
inline void DropLopsided(const Catalog& catalog, std::vector<Contender>& contenders,
                         std::string& log) {
  const double reference_ms = contenders.front().Ms();
  std::vector<Contender> kept;
  for (const Contender& contender : contenders) {
    const std::vector<Showing>& showings = contender.showings;
    const auto slow = std::find_if(showings.begin(), showings.end(), [&](const Showing& showing) {
      return IsClearlySlower(showing.MedianMs(), reference_ms);
    });
    if (showings.size() == 1 || slow == showings.end()) {
      kept.push_back(contender);
    } else {
      log += "; " + contender.Name() + " is ruled out: slower than the reference on " +
             catalog.families[slow - showings.begin()];
    }
  }
  contenders = std::move(kept);
}

}  // namespace dispatch

inline Choice Choose(const Catalog& catalog, const std::vector<Site>& sites, Bench& bench) {
  Orders orders;
  std::string log;
  for (const Site& site : sites) {
    orders.push_back(site.read ? bench.Probe(site) : ir::Order());
    if (site.read) {
      log += std::string("; order of ") + site.name + ": " + dispatch::ToString(orders.back());
    }
  }

  dispatch::AwaitKernels(catalog, orders, bench);
  std::vector<dispatch::Contender> contenders;
  dispatch::Qualify(catalog, /*generated=*/true, orders, bench, contenders, log);
  if (!catalog.prefer_generated || contenders.empty()) {
    dispatch::Qualify(catalog, /*generated=*/false, orders, bench, contenders, log);
    if (contenders.empty()) return {nullptr, orders, "no plan applies and passes" + log};
    contenders.insert(contenders.begin(), {nullptr, {dispatch::Showing()}});  // It wins a tie.
  }

  std::string why = contenders.size() > 1 ? "the fastest" : "the only generated plan that passes";
  if (contenders.size() > 1) {
    dispatch::Race(orders, bench, contenders);
    for (const dispatch::Contender& contender : contenders) {
      log += "; " + contender.Name() + " took " + contender.Report(catalog, dispatch::DescribeTime);
    }
    if (contenders.front().entry == nullptr) dispatch::DropLopsided(catalog, contenders, log);
  }
  const dispatch::Contender& best = dispatch::Fastest(contenders);
  if (best.entry != nullptr) {
    why += "; self-check: " + best.Report(catalog, dispatch::DescribeAgreement);
  }
  return {best.entry, orders, why + log};
}

// All that a choice depends on. The values of the inputs are not among it.
struct Key {
  std::vector<int64_t> sizes;
  int device;
  Settings settings;

  bool operator<(const Key& other) const {
    return std::tie(sizes, device, settings) < std::tie(other.sizes, other.device, other.settings);
  }
};

inline std::shared_ptr<const Choice> ReferenceBecause(std::string why) {
  return std::make_shared<const Choice>(Choice{nullptr, {}, std::move(why)});
}

// The choices made so far. Safe for any number of threads.
class Choices {
 public:
  // The choice for `key`, which `choose` makes the first time. Where that throws, the answer is the
  // reference's own calls, and the next call tries again.
  template <typename Chooser>
  std::shared_ptr<const Choice> Get(const Key& key, const Chooser& choose) {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      if (const auto found = choices_.find(key); found != choices_.end()) return found->second;
    }
    try {
      // Unlocked, so that no call waits for another's experiments. Of two, the first to end stands.
      auto choice = std::make_shared<const Choice>(choose());
      const std::lock_guard<std::mutex> lock(mutex_);
      return choices_.try_emplace(key, std::move(choice)).first->second;
    } catch (const std::exception& error) {
      const std::string what = error.what();
      return ReferenceBecause("no plan could be tried: " + what.substr(0, what.find('\n')));
    }
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Choice>> choices_;
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_DISPATCH_H_
