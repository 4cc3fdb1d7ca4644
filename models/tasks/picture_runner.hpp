// What the tasks on pictures share: a network, its processor, and their stages in the pipeline.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/models/image_network.hpp>
#include <tenslet/models/image_processor.hpp>
#include <tenslet/stream.hpp>

#include "tasks/pipeline.hpp"

namespace tenslet::models {

class PictureRunner {
 public:
  /// Gives `owner` the child "model". All the small files are checked before the weights are read.
  PictureRunner(nn::Module& owner, const Checkpoint& checkpoint, Task task, DType dtype,
                Device device);
  PictureRunner(const PictureRunner&) = delete;
  PictureRunner& operator=(const PictureRunner&) = delete;

  /// `finish` makes a picture's result of its row of finite values, on any thread.
  template <class Output>
  void run(Job<OwnedPicture, Output>& job,
           const std::function<Output(std::span<const float>)>& finish) const;

  /// The rows for the processor's results, on the CPU.
  std::vector<float> rows_of(std::span<const Tensor> pixels) const;

  const ImageNetwork& model() const { return *model_; }
  const ImageProcessor& processor() const { return processor_; }

 private:
  template <class Output>
  class PictureStages;

  /// What the batches of one job share. Only the thread that runs it changes this.
  struct Shared {
    Device device;
    DType dtype;
    /// Of a picture's results.
    std::int64_t width;
    std::vector<std::vector<std::uint8_t>> spare_buffers{};
    /// Those after a job's first go here, and so overlap the work on the batch before.
    std::optional<Stream> uploads{};
    bool has_submitted = false;
  };

  /// Throws ArgumentError if the model is in training mode.
  Shared start() const;
  /// float32 [pictures, width], of float pixels [pictures, height, width, 3].
  Tensor forward(const Tensor& pixels) const;

  const char* task_name_;
  nn::Child<ImageNetwork> model_;
  ImageProcessor processor_;
  std::function<Tensor(const Tensor&)> from_pixels_;
  std::function<Tensor(const Tensor&)> from_bytes_;
};

}  // namespace tenslet::models
