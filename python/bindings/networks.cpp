// What all models have in common, and the layers that their children are.
#include <tenslet/models/transformer.hpp>

#include "pretrained.hpp"

namespace tenslet::python {

void bind_networks(nb::module_& module) {
  nb::class_<models::Model, nn::Module>(module, "Model", "A module that has a Hugging Face folder.")
      .def(
          "save", &models::Model::save, "folder"_a, nb::call_guard<Interruptible>(),
          "Writes a folder that both `load` and transformers open. A failure leaves it as it was.");
  nb::class_<models::Network, models::Model>(module, "Network", "One family's, without a task.");

  bind_part<models::TransformerBlock>(module, "TransformerBlock", "Attention, and then an MLP.");
  bind_part<models::SelfAttention>(module, "SelfAttention", "With its two projections.");
  bind_part<models::CrossAttention>(module, "CrossAttention", "Attends to an encoder's states.");
  bind_part<models::Mlp>(module, "Mlp", "Two linear layers, with an activation between them.");
}

}  // namespace tenslet::python
