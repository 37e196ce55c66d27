"""Short programs and configs that build on FlexRel. The tests run each of them."""
