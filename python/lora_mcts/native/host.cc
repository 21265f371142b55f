// The extension that runs plans. It has no kernel, so one build serves them all.

#include <pybind11/functional.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "layer.h"
#include "layer_node.h"
#include "plans.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using lora::runtime::AdapterKernel;
  using lora::runtime::Backward;
  using lora::runtime::Forward;
  using lora::runtime::Kernel;
  using lora::runtime::RegionKernel;
  using std::optional;
  using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  pybind11::class_<Kernel>(module, "Kernel", pybind11::module_local())
      .def(pybind11::init<const std::string&, const at::Tensor&, int64_t, int64_t, int64_t, bool,
                          bool, bool>())
      .def("unmet", &Kernel::Unmet)
      .def("run_main", &Kernel::RunMain, WithoutGil())
      .def("run_whole", &Kernel::RunWhole, WithoutGil());
  pybind11::class_<AdapterKernel>(module, "AdapterKernel", pybind11::module_local())
      .def(pybind11::init<const std::string&, const at::Tensor&, bool, bool, bool>())
      .def("unmet", &AdapterKernel::Unmet)
      .def("project", &AdapterKernel::Project, WithoutGil())
      .def("gradient", &AdapterKernel::Gradient, WithoutGil())
      .def("dropout", &AdapterKernel::Dropout, WithoutGil())
      .def("up", &AdapterKernel::Up, WithoutGil())
      .def("dequantise", &AdapterKernel::Dequantise, WithoutGil());
  pybind11::class_<RegionKernel>(module, "RegionKernel", pybind11::module_local())
      .def(pybind11::init<const std::string&, const at::Tensor&, bool, RegionKernel::Pair,
                          std::vector<RegionKernel::Pair>>())
      .def("unmet", &RegionKernel::Unmet)
      .def("run", &RegionKernel::Run, WithoutGil());
  pybind11::class_<Forward>(module, "Forward", pybind11::module_local())
      .def(pybind11::init<optional<Kernel>, optional<AdapterKernel>, optional<AdapterKernel>>())
      .def("run", &Forward::Run, WithoutGil())
      // Checkpointing's hooks raise through it.
      .def("output", torch::wrap_pybind_function_no_gil(lora::runtime::LayerOutput));
  pybind11::class_<Backward>(module, "Backward", pybind11::module_local())
      .def(pybind11::init<optional<Kernel>, AdapterKernel, AdapterKernel, optional<AdapterKernel>,
                          optional<AdapterKernel>, optional<AdapterKernel>>())
      .def("run", &Backward::Run, WithoutGil());
}
