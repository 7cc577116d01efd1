"""Operations on abstract values: attributes, subscripts, operators and shape rules."""
