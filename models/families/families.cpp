// The registry's table. A new family is a file beside this one, and a row here.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/resnet.hpp>
#include <tenslet/models/whisper.hpp>

#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

template <class Made, class Config>
std::shared_ptr<Network> make(const Checkpoint& checkpoint, DType dtype) {
  return std::make_shared<Made>(skeleton<Made>(checkpoint, Config::read(checkpoint), dtype));
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      {"bert",
       {"BertModel", "BertForMaskedLM", "BertForPreTraining"},
       Task::embed,
       make<Bert, BertConfig>},
      {"gpt2", {"GPT2LMHeadModel", "GPT2Model"}, Task::generate, make<Gpt2, Gpt2Config>},
      {"resnet", {"ResNetForImageClassification"}, Task::classify, make<ResNet, ResNetConfig>},
      {"whisper",
       {"WhisperForConditionalGeneration", "WhisperModel"},
       Task::transcribe,
       make<Whisper, WhisperConfig>},
  };
  return all;
}

}  // namespace tenslet::models
