#pragma once

#include <google/protobuf/util/message_differencer.h>

namespace gpulane {

inline bool Equal(const google::protobuf::Message& one, const google::protobuf::Message& other) {
  return google::protobuf::util::MessageDifferencer::Equals(one, other);
}

}  // namespace gpulane
