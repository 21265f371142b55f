// CUPTI's libraries are loaded at run time, so that the worker starts where they are missing.

#ifndef PROFILER_WORKER_CUPTI_SYMBOLS_H_
#define PROFILER_WORKER_CUPTI_SYMBOLS_H_

namespace lora::profiler::worker {

// A function of libcupti, or if its name starts with NVPW, of the libnvperf_host beside it. Throws
// if there is none.
void* FindCuptiSymbol(const char* name);

// Throws "<action>: <CUPTI's description>" unless `result`, a CUptiResult, is success.
void RequireCupti(int result, const char* action);

}  // namespace lora::profiler::worker

#define LORA_CUPTI(function) reinterpret_cast<decltype(&(function))>(FindCuptiSymbol(#function))

#endif  // PROFILER_WORKER_CUPTI_SYMBOLS_H_
