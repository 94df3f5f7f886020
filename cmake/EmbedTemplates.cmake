# Writes OUTPUT, the implementation of codegen::templates(): the text of FILES, named by their paths below ROOT.
set(entries "")
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH path ${ROOT} ${file})
  file(READ ${file} text)
  string(APPEND entries "    {\"${path}\", R\"fusechain_file(${text})fusechain_file\"sv},\n")
endforeach()

file(WRITE ${OUTPUT} "// Generated from templates/ by cmake/EmbedTemplates.cmake.
#include \"codegen/emit.hpp\"

namespace fusechain::codegen {

using std::string_view_literals::operator\"\"sv;

constexpr Header kTemplates[] = {
${entries}};

std::span<const Header> templates() { return kTemplates; }

}  // namespace fusechain::codegen
")
