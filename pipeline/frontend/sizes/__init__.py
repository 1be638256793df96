"""Open sizes in the frontend: their symbols, the shapes that they give, and what nodes require of them."""
