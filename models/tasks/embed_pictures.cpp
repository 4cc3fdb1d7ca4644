#include <algorithm>

#include <tenslet/models/image_embedder.hpp>

#include "tasks/picture_runner.hpp"

namespace tenslet::models {

using Vector = std::span<const float>;

ImageEmbedder::ImageEmbedder(const Checkpoint& checkpoint, DType dtype, Device device)
    : runner_(
          std::make_shared<PictureRunner>(*this, checkpoint, Task::embed_pictures, dtype, device)) {
  eval();
}

void ImageEmbedder::embed(Job<OwnedPicture, Vector>& job) const {
  runner_->run<Vector>(job, std::identity());
}

Tensor ImageEmbedder::embed(const std::vector<Picture>& pictures) const {
  const std::int64_t width = dimensions();
  std::vector<float> vectors(pictures.size() * width);
  ListJob<OwnedPicture, Vector> job(
      "embed: the picture", pictures.size(),
      [&](std::size_t at) { return OwnedPicture{pictures[at]}; },
      [&](std::size_t at, Vector vector) { std::ranges::copy(vector, &vectors[at * width]); });
  embed(job);
  return tensor(vectors, Shape{std::ssize(pictures), width}, "cpu");
}

const ImageProcessor& ImageEmbedder::processor() const { return runner_->processor(); }

}  // namespace tenslet::models
