# Run as a script: writes OUTPUT, which defines embedded_templates() from the files under FOLDER.
file(GLOB_RECURSE paths RELATIVE "${FOLDER}" "${FOLDER}/*.hpp")
set(entries "")
foreach(path IN LISTS paths)
  file(READ "${FOLDER}/${path}" text)
  string(APPEND entries "    {\"${path}\"sv, R\"template(${text})template\"sv},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"runtime/templates.hpp\"

std::span<const structjit::TemplateFile> structjit::embedded_templates() {
  using namespace std::string_view_literals;
  static constexpr TemplateFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
