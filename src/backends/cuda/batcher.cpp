#include "backends/cuda/batcher.hpp"

#include <algorithm>
#include <exception>

namespace tenslet::cuda {

std::size_t Batcher::send(const Current& driver, std::span<const Parcel* const> parcels) {
  const auto suits = [](const Parcel* parcel) { return parcel->call.suits_batches; };
  const bool is_batch = parcels.size() == batch_size && std::ranges::all_of(parcels, suits);
  if (is_batch && !has_failed_ && try_send_together(driver, parcels)) return batch_size;

  const Parcel& first = *parcels.front();
  driver->check(launch_call(driver, stream_, overlap_, first.call, first.parameters.data()),
                "a launch of an earlier operation");
  return 1;
}

bool Batcher::try_send_together(const Current& driver, std::span<const Parcel* const> parcels) {
  try {
    if (chain_) {
      for (std::size_t at = 0; at < batch_size; ++at) {
        chain_->patch(driver, nodes_[at], parcels[at]->call, parcels[at]->parameters.data());
      }
    } else {
      chain_.emplace(context_, overlap_);
      for (std::size_t at = 0; at < batch_size; ++at) {
        nodes_[at] =
            chain_->append(driver, parcels[at]->call, parcels[at]->parameters.data(), "a batch");
      }
      chain_->instantiate(driver);
    }
    chain_->launch(driver, stream_);
    return true;
  } catch (const std::exception&) {
    // Single launches need no graph. If the fault is the card's, they meet it too and report it.
    has_failed_ = true;
    chain_.reset();
    return false;
  }
}

}  // namespace tenslet::cuda
