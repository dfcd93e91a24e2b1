# What Doxygen sees of a header.

# The plain comment at the top describes the whole file. The hold space says that it has begun.
1,20{
  \%^//( |$)%{
    /NOLINT/d
    # An indented line is a formula or a call.
    s%^//   (.*)%//\n///     \1\n///%
    s%^//%///%
    x
    /^$/{s%^%begun%;x;s%^%/// @file\n%;x}
    x
  }
}

# Each page opens the namespace itself, since Sphinx lets only one page declare it.
/^namespace structjit \{$/d
\%^\}  // namespace structjit$%d
