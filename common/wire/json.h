#pragma once

#include <google/protobuf/util/json_util.h>

#include <string>

namespace gpulane {

// The proto3 mapping, with the .proto file's field names and with zero values printed.
inline std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  static_cast<void>(google::protobuf::util::MessageToJsonString(message, &json, options));
  return json;
}

}  // namespace gpulane
