names: [neck, belly, face, right_shoulder, left_shoulder, right_hip, left_hip, right_elbow, left_elbow,
        right_knee, left_knee, right_wrist, left_wrist, right_ankle, left_ankle]
parents: [-1, 0, 0, 0, 0, 1, 1, 3, 4, 5, 6, 7, 8, 9, 10]
