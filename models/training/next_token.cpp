// Predicting each next token, of a stream or of packed examples.
#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <tenslet/autograd.hpp>

#include "engine/decoder_model.hpp"
#include "fail.hpp"
#include "random.hpp"
#include "training/objective.hpp"
#include "training/records.hpp"

namespace tenslet::models {
namespace {

using Ids = std::vector<std::int32_t>;

/// What `cross_entropy` ignores.
constexpr std::int32_t no_target = -100;

/// The logits that exist at once take no more than this many widths for each token of the batch,
/// which is about what one block keeps for its gradient.
constexpr std::int64_t logit_widths = 16;
/// Each chunk also reads and writes the head's whole gradient, so none is made smaller than this.
constexpr std::int64_t min_chunk_tokens = 256;

/// A batch's integers are planes [rows, length]: the tokens and their targets, and then, if the
/// rows are packed, the positions and text lengths of `TrainingRows`.
class NextToken : public Objective {
 public:
  NextToken(const CausalLM& model, const TrainerOptions& options, bool is_packed)
      : model_(model.share()), length_(options.length), planes_(is_packed ? 4 : 2) {
    require_length_within(model.spec().positions, options);
  }

  const Network& network() const override { return *model_; }
  bool can_checkpoint_activations() const override { return true; }

  Tensor loss(const Batch& batch, const BackwardPass* pass) const override {
    const Tensor planes = batch.integers.reshape({planes_, -1, length_});
    TrainingRows rows{.ids = planes.select(0, 0),
                      .checkpoint_activations = pass != nullptr && pass->checkpoint_activations};
    if (planes_ > 2) {
      rows.positions = planes.select(0, 2);
      rows.text_lengths = planes.select(0, 3);
    }
    const Tensor targets = planes.select(0, 1).reshape({-1});
    return head_loss(model_->training_states(rows).reshape({targets.numel(), -1}), targets, pass);
  }

 protected:
  std::shared_ptr<CausalLM> model_;
  std::int64_t length_;
  std::int64_t planes_;

 private:
  /// Runs the head a chunk of tokens at a time, forward and backward, so that it neither keeps the
  /// logits nor computes them twice. Each chunk is a checkpoint whose loss is taken from its second
  /// run, which leaves `compile` nothing to keep of the first.
  Tensor head_loss(const Tensor& states, const Tensor& targets, const BackwardPass* pass) const {
    const std::int64_t tokens = states.size(0);
    const std::int64_t chunks = 1 + model_->spec().vocabulary / (logit_widths * states.size(1));
    const std::int64_t chunk = min_chunk_tokens * (1 + (tokens - 1) / (chunks * min_chunk_tokens));

    std::vector<Tensor> latest(1 + (tokens - 1) / chunk);
    const auto loss_of = [&](std::int64_t number) {
      const std::int64_t first = number * chunk;
      Tensor loss =
          cross_entropy(model_->logits(states.slice(0, first, first + chunk)),
                        targets.slice(0, first, first + chunk), {.reduction = Reduction::sum});
      latest[number] = loss.detach();
      return loss;
    };
    Tensor total;
    for (std::int64_t number = 0; number < std::ssize(latest); ++number) {
      const Tensor loss = chunk < tokens ? checkpoint(loss_of)(number) : loss_of(number);
      total = total.defined() ? total + loss : loss;
    }
    if (pass != nullptr) pass->finish(total * pass->factor);
    return std::accumulate(latest.begin() + 1, latest.end(), latest.front());
  }
};

class StreamObjective final : public NextToken {
 public:
  StreamObjective(const CausalLM& model, TokenStream stream, const TrainerOptions& options)
      : NextToken(model, options, false), stream_(std::move(stream)) {
    std::uint64_t hash = 0;
    for (std::int64_t record = 0; record < stream_.records().size(); ++record) {
      const Ids tokens = stream_.records().read<std::int32_t>(record);
      require_in_vocabulary("training", tokens, model.spec());
      for (const std::int32_t token : tokens) hash = random_bits(hash, token);
    }
    fingerprint_ = fmt::format("{} tokens with hash {:016x}", stream_.size(), hash);

    const std::int64_t rows = (stream_.size() - 1) / length_;
    if (rows < 2) {
      fail<ArgumentError>(
          "training: sequences of length {} need at least {} tokens, so that one can be held out, "
          "but the data has {}",
          length_, 2 * length_ + 1, stream_.size());
    }
    held_out_rows_ = std::max<std::int64_t>(held_out_share(rows, options), 1);
    training_rows_ = rows - held_out_rows_;
  }

  std::int64_t targets_in(std::int64_t /*row*/) const override { return length_; }

  HostBatch gather(std::span<const std::int64_t> rows) const override {
    const std::int64_t plane = std::ssize(rows) * length_;
    Ids planes(planes_ * plane);
    Ids tokens(length_ + 1);
    auto place = planes.begin();
    for (const std::int64_t row : rows) {
      stream_.records().read_at(row * length_ * 4, std::as_writable_bytes(std::span(tokens)));
      std::copy_n(tokens.begin() + 1, length_, place + plane);
      place = std::copy_n(tokens.begin(), length_, place);
    }
    return {std::move(planes)};
  }

 private:
  TokenStream stream_;
};

class PackedObjective final : public NextToken {
 public:
  PackedObjective(const CausalLM& model, Examples examples, const TrainerOptions& options)
      : NextToken(model, options, true), examples_(std::move(examples)) {
    if (examples_.size() == 0) fail<ArgumentError>("training: there are no examples");
    if (examples_.longest() > length_) {
      fail<ArgumentError>("training: the longest example needs a length of {}, but it is {}",
                          examples_.longest(), length_);
    }
    const std::vector<std::int64_t> order = shuffled(examples_.size(), 0);
    const std::int64_t held_out = held_out_share(examples_.size(), options);
    training_rows_ = pack(std::span(order).subspan(held_out));
    held_out_rows_ = pack(std::span(order).first(held_out));
    fingerprint_ = fmt::format("{} examples with hash {:016x}", examples_.size(), hash_);
  }

  std::int64_t targets_in(std::int64_t row) const override { return rows_[row].targets; }

  HostBatch gather(std::span<const std::int64_t> rows) const override {
    const std::int64_t plane = std::ssize(rows) * length_;
    // Each token that only fills a row is a text of its own.
    Ids planes(planes_ * plane);
    std::fill_n(planes.begin() + plane, plane, no_target);
    for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
      auto place = planes.begin() + row * length_;
      for (const std::int64_t example : rows_[rows[row]].examples) {
        const Ids tokens = examples_.records().read<std::int32_t>(example);
        const auto length = static_cast<std::int32_t>(tokens.size() - 1);
        for (std::int32_t at = 0; at < length; ++at, ++place) {
          place[0] = std::max(tokens[at], ~tokens[at]);
          place[plane] = tokens[at + 1] >= 0 ? tokens[at + 1] : no_target;
          place[2 * plane] = at;
          place[3 * plane] = length;
        }
      }
    }
    return {std::move(planes)};
  }

 private:
  struct Row {
    std::vector<std::int64_t> examples;
    std::int64_t targets = 0;
  };

  /// Best fit: each example joins the fullest row that has room for it. Returns how many it made.
  std::int64_t pack(std::span<const std::int64_t> examples) {
    const std::int64_t before = std::ssize(rows_);
    std::multimap<std::int64_t, std::size_t> by_room;
    for (const std::int64_t example : examples) {
      const Ids tokens = examples_.records().read<std::int32_t>(example);
      const std::int64_t length = std::ssize(tokens) - 1;
      auto found = by_room.lower_bound(length);
      if (found == by_room.end()) {
        found = by_room.emplace(length_, rows_.size());
        rows_.emplace_back();
      }
      Row& row = rows_[found->second];
      row.examples.push_back(example);
      for (const std::int32_t token : tokens) {
        row.targets += token >= 0 ? 1 : 0;
        hash_ = random_bits(hash_, token);
      }
      by_room.emplace(found->first - length, found->second);
      by_room.erase(found);
    }
    return std::ssize(rows_) - before;
  }

  Examples examples_;
  std::vector<Row> rows_;
  std::uint64_t hash_ = 0;
};

}  // namespace

ObjectivePointer objective_of(const CausalLM& model, const TokenStream& tokens,
                              const TrainerOptions& options) {
  return std::make_unique<StreamObjective>(model, tokens, options);
}

ObjectivePointer objective_of(const CausalLM& model, const Examples& examples,
                              const TrainerOptions& options) {
  return std::make_unique<PackedObjective>(model, examples, options);
}

}  // namespace tenslet::models
