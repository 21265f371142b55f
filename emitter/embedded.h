// The headers of runtime/ as text, which embed.cmake makes at build time. None repeats what the
// first three hold, and each ends with a blank line.

#ifndef EMITTER_EMBEDDED_H_
#define EMITTER_EMBEDDED_H_

namespace lora::emitter {

extern const char kDeviceText[];     // device.h.
extern const char kCoreText[];       // core.h.
extern const char kHopperText[];     // hopper.h.
extern const char kNvrtcText[];      // torch_nvrtc.h.
extern const char kArgumentsText[];  // torch_arguments.h.
extern const char kDispatchText[];   // torch_dispatch.h.

}  // namespace lora::emitter

#endif  // EMITTER_EMBEDDED_H_
