// The headers of runtime/ as self-contained text, which embed.cmake makes at build time. Each text
// ends with a blank line.

#ifndef EMITTER_EMBEDDED_H_
#define EMITTER_EMBEDDED_H_

namespace lora::emitter {

extern const char kCoreText[];       // core.h.
extern const char kHopperText[];     // hopper.h.
extern const char kArgumentsText[];  // torch_arguments.h.
extern const char kDispatchText[];   // torch_dispatch.h, but for what kCoreText holds.

}  // namespace lora::emitter

#endif  // EMITTER_EMBEDDED_H_
