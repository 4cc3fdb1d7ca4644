#include "tasks/picture_runner.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include <tenslet/compile.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/settings.hpp>

#include "fail.hpp"
#include "loading/json.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {

/// Each picture is resized into its place among a batch's bytes, which the device normalises.
template <class Output>
class PictureRunner::PictureStages final : public Stages<OwnedPicture, Output> {
 public:
  using Finish = std::function<Output(std::span<const float>)>;

  PictureStages(const PictureRunner& runner, Shared& shared, std::size_t size, const Finish& finish)
      : runner_(runner), shared_(shared), finish_(finish) {
    // A GPU builds kernels for each shape, so it gets few. Spare rows hold whatever was there.
    const std::size_t rows = shared.device.kind() == DeviceKind::cpu ? size : std::bit_ceil(size);
    const ImageProcessor& processor = runner.processor_;
    shape_ = {static_cast<std::int64_t>(rows), processor.height(), processor.width(), 3};
    picture_bytes_ = processor.height() * processor.width() * 3;
    if (!shared.spare_buffers.empty()) {
      bytes_ = std::move(shared.spare_buffers.back());
      shared.spare_buffers.pop_back();
    }
    bytes_.resize(rows * picture_bytes_);
  }

  void prepare(std::size_t at, OwnedPicture input) override {
    runner_.processor_.resize(input.picture,
                              std::span(bytes_).subspan(at * picture_bytes_, picture_bytes_));
  }

  std::vector<Tensor> submit() override {
    const Tensor bytes = upload();
    shared_.spare_buffers.push_back(std::move(bytes_));
    return {runner_.from_bytes_(bytes)};
  }

  Output finish(std::size_t at, Downloaded values) override {
    const std::span<const float> row = values.front().subspan(at * shared_.width, shared_.width);
    require_finite(row, shared_.dtype);
    return finish_(row);
  }

 private:
  Tensor upload() {
    std::optional<StreamScope> scope;
    if (std::exchange(shared_.has_submitted, true)) {
      if (!shared_.uploads) shared_.uploads.emplace(shared_.device);
      scope.emplace(*shared_.uploads);
    }
    return tensor(bytes_, shape_, shared_.device);
  }

  const PictureRunner& runner_;
  Shared& shared_;
  const Finish& finish_;
  Shape shape_;
  std::size_t picture_bytes_ = 0;
  std::vector<std::uint8_t> bytes_;
};

PictureRunner::PictureRunner(nn::Module& owner, const Checkpoint& checkpoint, Task task,
                             DType dtype, Device device)
    : task_name_(task == Task::classify ? "classify" : "embed"),
      model_(owner.add_child("model", skeleton_for<ImageNetwork>(task, checkpoint, dtype))),
      processor_(checkpoint),
      from_pixels_(compile([this](const Tensor& pixels) { return forward(pixels); })),
      from_bytes_(
          compile([this](const Tensor& bytes) { return forward(processor_.normalize(bytes)); })) {
  const ImageNetwork::Spec spec = model_->spec();
  const Json config = Json::required(checkpoint, "config.json");
  if (spec.channels != 3) config["num_channels"].refuse();
  if (spec.labels.empty() == (task == Task::classify)) config["architectures"].refuse();
  model_->load_checkpoint(checkpoint, {.dtype = dtype, .device = device});
}

PictureRunner::Shared PictureRunner::start() const {
  if (model_->is_training()) {
    fail<ArgumentError>("{}: the model is in training mode; call its eval() first", task_name_);
  }
  const ImageNetwork::Spec spec = model_->spec();
  return {model_->device(), model_->dtype(),
          spec.labels.empty() ? spec.width : std::ssize(spec.labels)};
}

Tensor PictureRunner::forward(const Tensor& pixels) const {
  const NoGradScope no_grad;
  const Tensor rows = model_(pixels.to(model_->dtype()).permute({0, 3, 1, 2}));
  if (const std::int64_t width = start().width; rows.numel() != pixels.size(0) * width) {
    fail<ArgumentError>("{}: the model has {} labels or dimensions, but its head gives {} logits",
                        task_name_, width, rows.numel() / pixels.size(0));
  }
  return rows.to(float32);
}

template <class Output>
void PictureRunner::run(Job<OwnedPicture, Output>& job,
                        const std::function<Output(std::span<const float>)>& finish) const {
  Shared shared = start();
  run_job(job, {.items = ImageClassifier::batch_size}, shared.device, [&](std::size_t size) {
    return std::make_unique<PictureStages<Output>>(*this, shared, size, finish);
  });
}

template void PictureRunner::run(Job<OwnedPicture, Predictions>&,
                                 const std::function<Predictions(std::span<const float>)>&) const;
template void PictureRunner::run(
    Job<OwnedPicture, std::span<const float>>&,
    const std::function<std::span<const float>(std::span<const float>)>&) const;

std::vector<float> PictureRunner::rows_of(std::span<const Tensor> pixels) const {
  const Shared shared = start();
  const NoGradScope no_grad;
  const Shape shape{std::ssize(pixels), processor_.height(), processor_.width(), 3};
  const Tensor batch = empty(shape, shared.dtype, "cpu");
  for (std::int64_t at = 0; at < std::ssize(pixels); ++at) {
    batch.select(0, at).copy_(pixels[at].permute({1, 2, 0}));
  }
  std::vector<float> rows = from_pixels_(batch.to(shared.device)).to_vector<float>();
  require_finite(rows, shared.dtype);
  return rows;
}

}  // namespace tenslet::models
