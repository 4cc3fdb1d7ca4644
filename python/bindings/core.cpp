#include "binding.hpp"
#include "distributed.hpp"
#include "kernels.hpp"
#include "layers.hpp"

NB_MODULE(_core, module) {
  using namespace tenslet::python;
  // A daemon thread or another library may hold a tensor to the end, and that is no fault to print.
  nb::set_leak_warnings(nb::cast<bool>(nb::module_::import_("sys").attr("flags").attr("dev_mode")));
  module.attr("__version__") = TENSLET_VERSION;
  nb::class_<tenslet::Tensor> tensor(
      module, "Tensor", nb::is_weak_referenceable(), nb::sig("class Tensor(_Casts)"),
      "A strided view of memory on one device. Operations on it are queued, and only reading it\n"
      "on the host waits.");
  bind_errors();
  bind_runtime(module);
  bind_tensor(tensor);
  bind_subscripts(module, tensor);
  bind_indexing(module, tensor);
  bind_shaping(module, tensor);
  bind_creation(module, tensor);
  bind_exchange(module, tensor);
  bind_numerics(module, tensor);
  // max(x, other) comes before max(x, axes), which would try to read a tensor as a list of axes.
  bind_shorthands(module, tensor);
  bind_operations(module, tensor);
  bind_math(module, tensor);
  bind_activations(module, tensor);
  bind_losses(module);
  bind_spectral(module, tensor);
  bind_sorting(module, tensor);
  bind_autograd(module, tensor);
  bind_compile(module);
  bind_quantize(module);
  bind_decoding(module);
  bind_kernels(module);

  nb::module_ nn = module.def_submodule("_nn");
  bind_module(nn);
  bind_layers(nn);
  bind_recurrent(nn);
  bind_convolution(module);
  bind_convolution_layers(nn);
  bind_normalization(module, nn);
  bind_resampling(module);

  nb::module_ optim = module.def_submodule("_optim");
  bind_optim(optim);

  nb::module_ distributed = module.def_submodule("_distributed");
  bind_distributed(distributed);
}
