// Steps that decide, before a fast path runs, whether it would be thrown away.
//
//   rate     for each sampled row and each strip of columns, the chance that an output is in doubt
//   count    whether each strip would be too crowded for a repair, or have any doubt without one
//   predict  if most would, every cell is in doubt; otherwise the fast path is hopeful
//
// A wrong forecast only costs time. The one exception is the audit: a sample whose terms show that
// rows and columns are related puts every cell in doubt, since no estimate holds then.

#ifndef TRANSFORMS_PRECISION_FORECAST_H_
#define TRANSFORMS_PRECISION_FORECAST_H_

#include <string>
#include <vector>

#include "ir/program.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/survey.h"

namespace lora::transforms {

// `exact` is the step that the fast path stands in for, and `row_max` has the greatest magnitude
// of each row of its a. The flag `hopeful` must start as zero.
std::vector<ir::Step> Forecast(ir::Program& program, const ir::Step& exact, const Survey& survey,
                               const ErrorModel& model, const ir::Buffer& row_max,
                               const ir::Buffer& hopeful, const ir::Buffer& doubt);

// Tells the forecast of the step `exact` that a repair takes `slots` outputs in a cell's column.
void ForecastRepair(ir::Program& program, const std::string& exact, int slots);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_FORECAST_H_
