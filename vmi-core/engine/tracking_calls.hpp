#pragma once

#include "engine/engine.hpp"

namespace vesper {

// Answers the guest module's call to start or end a dirty log, as in vesper/track.h. Returns false
// if the event is some other call.
bool answer_tracking_call(Engine& engine, Event& event);

} // namespace vesper
