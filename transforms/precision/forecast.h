// Steps that decide, before a fast path runs, whether it would be thrown away.
//
//   rate     for each sampled row and each strip of columns, the chance that an output is flagged
//   count    whether each strip would overflow a repair, or have any flag without one
//   predict  if most would, every cell is flagged; otherwise the fast path is enabled
//
// A wrong forecast only costs time. The one exception is the audit: a sample whose terms show that
// rows and columns are related flags every cell, since no estimate holds then.

#ifndef TRANSFORMS_PRECISION_FORECAST_H_
#define TRANSFORMS_PRECISION_FORECAST_H_

#include <string>
#include <vector>

#include "ir/program.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/survey.h"

namespace lora::transforms {

// `exact` is the step that the fast path stands in for, and `row_max` has the greatest magnitude
// of each row of its a. The flag `enabled` must start as zero.
std::vector<ir::Step> Forecast(ir::Program& program, const ir::Step& exact, const Survey& survey,
                               const ErrorModel& model, const ir::Buffer& row_max,
                               const ir::Buffer& enabled, const ir::Buffer& flagged);

// Tells the forecast behind the mask `enabled` that a repair takes `slots` outputs in a cell's
// column.
void ForecastRepair(ir::Program& program, const ir::Mask& enabled, int slots);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_FORECAST_H_
