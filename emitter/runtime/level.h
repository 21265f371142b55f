// When a plan loses to the reference. A file rules plans out by this, and a search scores files by
// it.

#ifndef EMITTER_RUNTIME_LEVEL_H_
#define EMITTER_RUNTIME_LEVEL_H_

namespace lora::runtime {

inline bool IsClearlySlower(double ms, double reference_ms) {
  constexpr double kLevel = 1.05;  // Up to so many times the reference, timings cannot tell.
  return ms > kLevel * reference_ms;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_LEVEL_H_
