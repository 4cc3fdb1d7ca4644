// Predicting the label of a text or a picture.
#include <algorithm>
#include <map>
#include <utility>

#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/text_classifier.hpp>

#include "fail.hpp"
#include "random.hpp"
#include "training/objective.hpp"
#include "training/records.hpp"

namespace tenslet::models {
namespace {

class Classification : public Objective {
 protected:
  Classification(LabelledExamples examples, bool takes_pictures,
                 const std::vector<std::string>& labels, const TrainerOptions& options)
      : examples_(std::move(examples)), order_(shuffled(examples_.size(), 0)) {
    if (examples_.size() == 0 || examples_.holds_pictures() != takes_pictures) {
      fail<ArgumentError>("training: the model needs labelled {}, but there are none",
                          takes_pictures ? "pictures" : "texts");
    }
    for (std::int32_t id = 0; id < std::ssize(labels); ++id) ids_.emplace(labels[id], id);
    for (const std::string& label : examples_.labels()) {
      if (ids_.contains(label)) continue;
      fail<ArgumentError>("training: the model has no label \"{}\"; load it through with_labels",
                          label);
    }
    held_out_rows_ = held_out_share(examples_.size(), options);
    training_rows_ = examples_.size() - held_out_rows_;

    std::uint64_t hash = 0;
    for (std::int64_t row = 0; row < examples_.size(); ++row) {
      for (const char byte : read<char>(row)) {
        hash = (hash ^ static_cast<unsigned char>(byte)) * fnv_prime;
      }
      hash = random_bits(hash, label_in(row));
    }
    fingerprint_ = fmt::format("{} examples with hash {:016x}", examples_.size(), hash);
  }

  template <class T>
  std::vector<T> read(std::int64_t row) const {
    return examples_.records().read<T>(order_[row]);
  }

  std::int32_t label_in(std::int64_t row) const { return ids_.at(examples_.label_of(order_[row])); }

  static Tensor loss_of(const Tensor& logits, const Tensor& labels, const BackwardPass* pass) {
    const Tensor loss = cross_entropy(logits, labels, {.reduction = Reduction::sum});
    if (pass != nullptr) pass->finish(loss * pass->factor);
    return loss.detach();
  }

 private:
  static constexpr std::uint64_t fnv_prime = 0x100000001B3;

  LabelledExamples examples_;
  /// The example of each row.
  std::vector<std::int64_t> order_;
  std::map<std::string, std::int32_t> ids_;
};

/// A batch's integers are the tokens [rows, length], with -1 for padding, and then the labels.
class TextClassification final : public Classification {
 public:
  TextClassification(const TextClassifier& model, const LabelledExamples& texts,
                     const TrainerOptions& options)
      : Classification(texts, false, model.labels(), options),
        model_(model),
        length_(options.length) {
    require_length_within(model.max_length(), options);
  }

  const Network& network() const override { return model_; }

  HostBatch gather(std::span<const std::int64_t> rows) const override {
    HostBatch batch;
    for (const std::int64_t row : rows) {
      const std::vector<char> text = read<char>(row);
      std::vector<std::int32_t> tokens = model_.tokenizer().encode(
          {text.data(), text.size()}, EncodeOptions{.max_length = length_});
      tokens.resize(length_, -1);
      batch.integers.insert(batch.integers.end(), tokens.begin(), tokens.end());
    }
    for (const std::int64_t row : rows) batch.integers.push_back(label_in(row));
    return batch;
  }

  Tensor loss(const Batch& batch, const BackwardPass* pass) const override {
    const std::int64_t rows = batch.integers.numel() / (length_ + 1);
    const Tensor ids = batch.integers.slice(0, 0, -rows).reshape({rows, length_});
    return loss_of(model_(maximum(ids, 0), ids >= 0), batch.integers.slice(0, -rows), pass);
  }

 private:
  TextClassifier model_;
  std::int64_t length_;
};

/// A batch's integers are the labels.
class PictureClassification final : public Classification {
 public:
  PictureClassification(const ImageClassifier& model, const LabelledExamples& pictures,
                        const TrainerOptions& options)
      : Classification(pictures, true, model.model<ImageNetwork>().spec().labels, options),
        model_(model),
        side_(model.processor().side()) {
    for (std::int64_t example = 0; example < pictures.size(); ++example) {
      if (pictures.records().bytes_of(example) == side_ * side_ * 3) continue;
      fail<ArgumentError>("training: picture {} was not resized by this model's processor",
                          example);
    }
  }

  const Network& network() const override { return model_.model<ImageNetwork>(); }

  HostBatch gather(std::span<const std::int64_t> rows) const override {
    HostBatch batch;
    std::vector<std::uint8_t> pixels;
    for (const std::int64_t row : rows) {
      const std::vector<std::uint8_t> picture = read<std::uint8_t>(row);
      pixels.insert(pixels.end(), picture.begin(), picture.end());
      batch.integers.push_back(label_in(row));
    }
    batch.pixels = tensor(pixels, Shape{std::ssize(rows), side_, side_, 3}, "cpu");
    return batch;
  }

  Tensor loss(const Batch& batch, const BackwardPass* pass) const override {
    const Tensor pixels = model_.processor().normalize(batch.pixels).permute({0, 3, 1, 2});
    return loss_of(model_.model<ImageNetwork>()(pixels), batch.integers, pass);
  }

 private:
  ImageClassifier model_;
  std::int64_t side_;
};

}  // namespace

ObjectivePointer objective_of(const TextClassifier& model, const LabelledExamples& texts,
                              const TrainerOptions& options) {
  return std::make_unique<TextClassification>(model, texts, options);
}

ObjectivePointer objective_of(const ImageClassifier& model, const LabelledExamples& pictures,
                              const TrainerOptions& options) {
  return std::make_unique<PictureClassification>(model, pictures, options);
}

}  // namespace tenslet::models
