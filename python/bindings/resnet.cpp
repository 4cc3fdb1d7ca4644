// The networks of pictures.
#include <tenslet/models/convnext.hpp>
#include <tenslet/models/layer_scale.hpp>
#include <tenslet/models/resnet.hpp>
#include <tenslet/models/vit.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Chain;
using models::ImageNetwork;
using models::ResNet;
using models::ResNetConfig;
using Sizes = std::vector<std::int64_t>;
using Labels = std::vector<std::string>;

template <class Family>
Family load(const std::filesystem::path& folder_or_id, DType dtype, Given<Device> device,
            const std::optional<Labels>& labels, const std::string& revision,
            const Progress& progress) {
  if (labels && labels->empty()) throw ArgumentError("load: labels must not be empty");
  return load_with(folder_or_id, revision, progress, [&](const models::Checkpoint& checkpoint) {
    return Family::load(checkpoint, dtype, take<Device>(device), labels.value_or(Labels()));
  });
}

template <class Family>
void def_load_with_labels(nb::class_<Family, ImageNetwork>& bound) {
  bound.def_static("load", &load<Family>, "folder_or_id"_a, nb::kw_only(), "dtype"_a = float32,
                   "device"_a = nb::none(), "labels"_a = nb::none(), "revision"_a = "main",
                   "progress"_a = nb::none(),
                   "The network alone, in evaluation mode. Given `labels`, it has a fresh head.",
                   nb::call_guard<Interruptible>());
}

void bind_config(nb::module_& module) {
  const ResNetConfig usual;
  nb::class_<ResNetConfig> config(module, "ResNetConfig", "By default ResNet-50, with two labels.");
  def_init(
      config,
      +[](std::int64_t channels, std::int64_t stem_width, const Sizes& widths, const Sizes& depths,
          bool bottleneck, bool in_first_stage, bool in_bottleneck, const Labels& labels,
          bool multi_label) {
        return ResNetConfig{channels,       stem_width,    widths, depths,     bottleneck,
                            in_first_stage, in_bottleneck, labels, multi_label};
      },
      nb::kw_only(), "channels"_a = usual.channels, "stem_width"_a = usual.stem_width,
      "widths"_a = usual.widths, "depths"_a = usual.depths, "bottleneck"_a = usual.bottleneck,
      "downsample_in_first_stage"_a = false, "downsample_in_bottleneck"_a = false,
      "labels"_a = usual.labels, "multi_label"_a = false);
  config.def_ro("channels", &ResNetConfig::channels)
      .def_ro("stem_width", &ResNetConfig::stem_width)
      .def_ro("widths", &ResNetConfig::widths)
      .def_ro("depths", &ResNetConfig::depths)
      .def_ro("bottleneck", &ResNetConfig::bottleneck)
      .def_ro("downsample_in_first_stage", &ResNetConfig::downsample_in_first_stage)
      .def_ro("downsample_in_bottleneck", &ResNetConfig::downsample_in_bottleneck)
      .def_ro("labels", &ResNetConfig::labels)
      .def_ro("multi_label", &ResNetConfig::multi_label);
}

/// The name of the child with that number, or of one counted from the end.
std::string numbered_child(const Chain& chain, std::int64_t index) {
  const std::vector<std::string> names = chain.member_names();
  if (index < 0 && index >= -std::ssize(names)) return names[std::ssize(names) + index];
  std::string name = std::to_string(index);
  if (!chain.find_module(name)) throw nb::index_error(("there is no child " + name).c_str());
  return name;
}

void bind_chain(nb::module_& module) {
  using Self = nb::pointer_and_handle<Chain>;
  nb::class_<Chain, nn::Module> chain(module, "Chain", "Runs its children in turn.");
  def_forward(chain);
  chain.def("__len__", [](const Chain& self) { return self.member_names().size(); })
      .def(
          "__getitem__",
          [](Self self, std::int64_t index) {
            return nb::getattr(self.h, numbered_child(*self.p, index).c_str());
          },
          nb::sig("def __getitem__(self, index: int, /) -> typing.Any"))
      .def("__setitem__",
           [](Self self, std::int64_t index, nb::handle layer) {
             nb::setattr(self.h, numbered_child(*self.p, index).c_str(), layer);
           })
      .def(
          "__iter__",
          [](Self self) {
            nb::list children;
            for (const std::string& name : self.p->member_names()) {
              children.append(nb::getattr(self.h, name.c_str()));
            }
            return nb::iter(children);
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[typing.Any]"));
}

void bind_model(nb::module_& module) {
  bind_chain(module);
  bind_part<models::Stem>(module, "Stem", "A convolution and its norm, a ReLU and a max pool.");
  bind_part<models::ResidualLayer>(module, "ResidualLayer", "relu(layer(x) + shortcut(x)).");
  nb::class_<ImageNetwork, models::Network> network(module, "ImageNetwork",
                                                    "Gives a picture's logits, or its vector.");
  def(network, "forward", &ImageNetwork::operator(), "pixels"_a,
      "[batch, channels, height, width] gives [batch, labels] or, without a head, [batch, width].");
  network.def_prop_ro("labels", [](const ImageNetwork& self) { return self.spec().labels; });

  auto model = bind_network<ResNet, ImageNetwork>(module, "ResNet",
                                                  "With transformers' names for its weights.");
  def_load_with_labels(model);
  def(model, "features", &ResNet::features, "pixels"_a, "What the head reads, [batch, width].");
}

void bind_other_families(nb::module_& module) {
  bind_part<models::LayerScale>(module, "LayerScale", "Scales a residual branch's channels.");
  nb::class_<models::Vit, ImageNetwork> vit(module, "Vit", "A ViT or a DINOv2.");
  def_load_with_labels(vit);
  def(vit, "hidden_states", &models::Vit::hidden_states, "pixels"_a,
      "Those of the class token and then of each patch, [batch, 1 + patches, width].");
  nb::class_<models::ConvNext, ImageNetwork> convnext(module, "ConvNext");
  def_load_with_labels(convnext);
}

}  // namespace

void bind_resnet(nb::module_& module) {
  bind_config(module);
  bind_model(module);
  bind_other_families(module);
}

}  // namespace tenslet::python
