# What every hand-written target is compiled with.
add_library(gpulane_options INTERFACE)
target_include_directories(gpulane_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(gpulane_options INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${GPULANE_WERROR}>:-Werror>)
target_link_libraries(gpulane_options INTERFACE Threads::Threads)

if(GPULANE_SANITIZE)
  # A library inside a user's program cannot count on a sanitizer's runtime, so a GUEST target has
  # UBSan alone, which traps. A target with NO_SANITIZERS has neither.
  set(guest $<BOOL:$<TARGET_PROPERTY:GUEST>>)
  set(whole $<NOT:$<OR:${guest},$<BOOL:$<TARGET_PROPERTY:NO_SANITIZERS>>>>)
  target_compile_options(gpulane_options INTERFACE -g1
    "$<${guest}:-fsanitize=undefined;-fno-sanitize=vptr;-fsanitize-undefined-trap-on-error>"
    "$<${whole}:-fsanitize=address,undefined,float-cast-overflow;-fno-sanitize-recover=all>"
    $<$<BOOL:${GPULANE_FUZZ}>:-fsanitize=fuzzer-no-link>)
  target_link_options(gpulane_options INTERFACE "$<${whole}:-fsanitize=address,undefined>")
endif()

function(gpulane_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINKS")
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC gpulane_options ${ARG_LINKS})
endfunction()

function(gpulane_program name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINKS")
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE gpulane_options ${ARG_LINKS})
endfunction()

# Compiles each target as one unit, so that the headers of gRPC, Protocol Buffers and GoogleTest,
# which take most of the time, are read once. Names in anonymous namespaces must therefore differ
# within a target, and for scripts/tidy.py within a program. -DCMAKE_UNITY_BUILD=OFF compiles file
# by file.
function(gpulane_compile_whole)
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# Adds sources to a target, and compiles just those as one unit. A program that links a static
# library gets all of such a unit, or none.
function(gpulane_add_as_one target group)
  target_sources(${target} PRIVATE ${ARGN})
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${group})
  endif()
endfunction()

# The same static library, built as a GUEST.
function(gpulane_guest_twin library)
  if(NOT TARGET ${library}_twin)
    get_target_property(sources ${library} SOURCES)
    get_target_property(directory ${library} SOURCE_DIR)
    list(TRANSFORM sources PREPEND ${directory}/ REGEX "^[^/]")
    gpulane_library(${library}_twin SOURCES ${sources} LINKS gpulane_cuda_headers gpulane_channel_groups)
    set_target_properties(${library}_twin PROPERTIES GUEST ON)
  endif()
endfunction()

# A shared library that is loaded into users' programs. It exports only what `exports` lists, and
# carries its own C++ runtime, so that a program may bring any other. It has a thread, and so is
# never unloaded.
function(gpulane_guest_library name exports)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "SOURCES;LINKS")
  add_library(${name} SHARED ${ARG_SOURCES})
  foreach(library gpulane_agent gpulane_gate_link ${ARG_LINKS})
    if(GPULANE_SANITIZE)
      gpulane_guest_twin(${library})
      string(APPEND library _twin)
    endif()
    target_link_libraries(${name} PRIVATE ${library})
  endforeach()
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports} LINKER:-z,nodelete,-z,defs,-z,now)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    GUEST ON INSTALL_RPATH "" LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
endfunction()
