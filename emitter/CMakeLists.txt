lora_room(emitter SOURCES *.cc LINKS lora_ir)

# The runtime is written, checked and tested as headers, and reaches emitted files as text.
file(GLOB runtime_headers CONFIGURE_DEPENDS runtime/*.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${runtime_headers} ${PROJECT_SOURCE_DIR}/ir/order.h
          ${PROJECT_SOURCE_DIR}/ir/library/table.h
  COMMENT "Embedding the runtime"
  VERBATIM)
target_sources(lora_emitter PRIVATE ${embedded})
