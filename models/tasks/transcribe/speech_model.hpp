// What the copies of a Transcriber share.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include <tenslet/models/tokenizer.hpp>

#include "tasks/transcribe/batch_decoder.hpp"
#include "tasks/transcribe/cutter.hpp"

namespace tenslet::models {

class SpeechModel {
 public:
  /// A decoder that one thread has to itself, until this ends.
  class Lease {
   public:
    /// Takes an idle decoder with that many slots or more, or makes one.
    Lease(SpeechModel& owner, std::int64_t slots);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    BatchDecoder* operator->() { return &held_.front(); }

   private:
    SpeechModel& owner_;
    /// Of one, so that giving it back takes no memory.
    std::list<BatchDecoder> held_;
  };

  /// The network becomes `transcriber`'s child.
  SpeechModel(nn::Module& transcriber, const Checkpoint& checkpoint, DType dtype, Device device);

  /// The most windows that are decoded together. It is a power of two, and depends on the device
  /// and not on its free memory, so that results repeat.
  std::int64_t most_slots() const;
  WindowCutter::Options cutting(const TranscribeOptions& options) const;

  // The weights come last, so that a model that is refused is not downloaded first.
  const GenerationConfig generation;
  const Tokenizer tokenizer;
  const nn::Child<Whisper> model;

 private:
  /// If the network has been replaced, cast or moved, drops all that was made for it.
  void prepare();

  nn::Module owner_;
  std::mutex mutex_;
  /// What the encoder and the decoders were made for.
  std::shared_ptr<nn::Module> prepared_;
  DType dtype_ = float32;
  Device device_;
  BatchDecoder::Encoder encoder_;
  /// Their compiled plans serve the next recording too.
  std::list<BatchDecoder> idle_;
};

}  // namespace tenslet::models
