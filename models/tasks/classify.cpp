#include <algorithm>

#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "tasks/picture_runner.hpp"
#include "tasks/predictions.hpp"

namespace tenslet::models {
namespace {

void check_top(std::int64_t top) {
  if (top < 1) fail<ArgumentError>("classify: top must be at least 1, but is {}", top);
}

}  // namespace

ImageClassifier::ImageClassifier(const Checkpoint& checkpoint, DType dtype, Device device)
    : runner_(std::make_shared<PictureRunner>(*this, checkpoint, Task::classify, dtype, device)) {
  eval();
}

void ImageClassifier::classify(Job<OwnedPicture, Predictions>& job, std::int64_t top) const {
  check_top(top);
  const ImageNetwork::Spec spec = runner_->model().spec();
  runner_->run<Predictions>(job, [&](std::span<const float> logits) {
    return likeliest(logits, spec.labels, spec.multi_label, top);
  });
}

Predictions ImageClassifier::classify(const Picture& picture, std::int64_t top) const {
  Predictions result;
  ListJob<OwnedPicture, Predictions> job(
      "classify: the picture", 1, [&](std::size_t) { return OwnedPicture{picture}; },
      [&](std::size_t, Predictions predictions) { result = std::move(predictions); });
  classify(job, top);
  return result;
}

std::vector<Predictions> ImageClassifier::classify(const std::vector<Tensor>& pixels,
                                                   std::int64_t top) const {
  check_top(top);
  const Shape shape{3, processor().height(), processor().width()};
  for (const Tensor& picture : pixels) {
    if (picture.shape() == shape && is_float(picture.dtype())) continue;
    fail<ArgumentError>("classify: expected the processor's float pixels {}, but got {} {}",
                        to_string(shape), to_string(picture.dtype()), to_string(picture.shape()));
  }

  const ImageNetwork::Spec spec = runner_->model().spec();
  const std::size_t labels = spec.labels.size();
  std::vector<Predictions> results;
  for (std::span rest(pixels); !rest.empty();) {
    InterruptScope::poll();
    const std::size_t count = std::min<std::size_t>(batch_size, rest.size());
    const std::vector<float> logits = runner_->rows_of(rest.first(count));
    for (std::size_t row = 0; row < count; ++row) {
      results.push_back(likeliest(std::span(logits).subspan(row * labels, labels), spec.labels,
                                  spec.multi_label, top));
    }
    rest = rest.subspan(count);
  }
  return results;
}

const ImageProcessor& ImageClassifier::processor() const { return runner_->processor(); }

}  // namespace tenslet::models
