set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(root ${CMAKE_CURRENT_SOURCE_DIR})
file(GLOB_RECURSE all_protos CONFIGURE_DEPENDS *.proto)

# Adds the code for `name`.proto to `target`; kind is "pb" (messages) or "grpc.pb" (stubs).
function(gpulane_generate target kind name)
  if(kind STREQUAL "pb")
    set(output --cpp_out=${generated})
  else()
    set(output --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  add_custom_command(OUTPUT ${generated}/${name}.${kind}.cc ${generated}/${name}.${kind}.h
    COMMAND protobuf::protoc -I${root} ${output} ${root}/${name}.proto
    DEPENDS ${all_protos} VERBATIM)
  target_sources(${target} PRIVATE ${generated}/${name}.${kind}.cc)
endfunction()

add_library(gpulane_proto STATIC)
target_include_directories(gpulane_proto SYSTEM PUBLIC ${generated})
target_link_libraries(gpulane_proto PUBLIC protobuf::libprotobuf)
foreach(name finding worker report calibration status session events stored coordinator evaluation diagnosis
    trace)
  gpulane_generate(gpulane_proto pb gpulane/v1/${name})
endforeach()

add_library(gpulane_grpc STATIC)
target_link_libraries(gpulane_grpc PUBLIC gpulane_proto gRPC::grpc++)
# Most of what is generated is never called, and optimising it would take long.
target_compile_options(gpulane_grpc PRIVATE -O0)
foreach(name session coordinator)
  gpulane_generate(gpulane_grpc grpc.pb gpulane/v1/${name})
endforeach()
gpulane_compile_whole(gpulane_grpc)

# Reflection can describe the health service only if its messages are linked into the server.
add_library(gpulane_health_proto OBJECT)
target_link_libraries(gpulane_health_proto PUBLIC gpulane_proto)
gpulane_generate(gpulane_health_proto pb grpc/health/v1/health)
