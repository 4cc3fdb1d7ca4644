#pragma once

#include <string>

#include <tenslet/models/trainer.hpp>

namespace tenslet::cli {

/// The training and held-out losses so far, as an SVG image.
std::string loss_chart(const models::Trainer& trainer);

}  // namespace tenslet::cli
